// The pieces that the pages are built from. Whatever comes from the server is added as text, never as HTML.

export const $ = (selector) => document.querySelector(selector);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (text, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, text);

// A picture that fails gives way to its id, and is tried again after ever longer pauses.
export function picture({ photo, url, crop, caption }, width, properties = {}) {
  const isOurs = url.startsWith("/");
  const src = isOurs ? `.${url}${url.includes("?") ? "&" : "?"}w=${devicePixelRatio > 1 ? 2 * width : width}` : url;
  const image = element("img", { className: "picture", alt: caption || "A customer's photo", loading: "lazy", ...properties, src });
  const blank = element("span", { className: "picture" }, photo);
  let pause = 500;
  image.dataset.photo = photo;
  image.onload = () => {
    if (!blank.isConnected) return;
    blank.replaceWith(image);
    image.dispatchEvent(new Event("load")); // The first one did not reach the page.
  };
  image.onerror = () => {
    image.replaceWith(blank);
    setTimeout(() => blank.isConnected && Object.assign(image, { loading: "eager", src }), (pause *= 2));
  };
  if (crop && !isOurs) {
    // A photo on another host comes whole, so the browser cuts it to the box.
    const [left, top, right, bottom] = crop;
    const share = (before, size) => `${(100 * before) / (1 - size) || 0}%`;
    image.style.objectPosition = `${share(left, right - left)} ${share(top, bottom - top)}`;
  }
  return image;
}

export function credited(credit) {
  if (!credit) return null;
  const link = (href, text) => (href ? element("a", { href, target: "_blank" }, text) : text);
  const licence = credit.licence ? [", ", link(credit.licence_url, credit.licence_name)] : [];
  return element("p", { className: "credit" }, "by ", link(credit.source, credit.author), ...licence);
}

export const heart = (label, onclick, isOn) => button("", onclick, { className: "corner heart", title: label, ariaLabel: label, ariaPressed: isOn });

export async function copy(text, pressed) {
  try {
    await navigator.clipboard.writeText(text);
    pressed.dataset.words ??= pressed.textContent;
    pressed.textContent = "Copied";
    setTimeout(() => (pressed.textContent = pressed.dataset.words), 1500);
  } catch {
    prompt("Copy this:", text); // Browsers lend the clipboard only to secure pages.
  }
}

// A list under a text field. A <datalist> would offer only what contains the field's present text.
// `offer(text, offset)` gives {found: [{id, name, note}], total}, and `choose` gets one of those found.
export function suggestions(input, offer, choose) {
  const list = element("ul", { id: `${input.id}-list`, className: "suggestions", role: "listbox", hidden: true, tabIndex: -1 });
  let shown = { text: "", found: [], total: 0 };
  let active = -1;
  let turn = 0;

  function activate(place) {
    active = place;
    [...list.children].forEach((option, n) => (option.ariaSelected = n === place));
    list.children[place]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", list.children[place]?.id ?? "");
  }

  function close() {
    turn += 1;
    list.hidden = true;
    input.ariaExpanded = false;
    activate(-1);
  }

  async function open(text, before = []) {
    const mine = (turn += 1);
    const { found, total } = await offer(text, before.length).catch(() => ({ found: [], total: 0 }));
    if (mine !== turn) return;
    shown = { text, found: [...before, ...found], total };
    const option = (one, n) => {
      const properties = { id: `${list.id}-${before.length + n}`, role: "option", onclick: () => (close(), choose(one)) };
      return element("li", properties, element("span", {}, one.name ?? one.id), element("small", {}, one.note ?? count(one.photos, "photo")));
    };
    if (!before.length) list.replaceChildren();
    list.append(...found.map(option));
    list.hidden = !shown.found.length;
    input.ariaExpanded = !list.hidden;
    if (!before.length) activate(-1);
  }

  input.after(list);
  input.setAttribute("aria-controls", list.id);
  Object.assign(input, { role: "combobox", ariaExpanded: false, ariaAutoComplete: "list", autocomplete: "off", autocapitalize: "off", spellcheck: false });
  input.onclick = () => list.hidden && (input.select(), open(""));
  input.oninput = () => (activate(-1), open(input.value.trim()));
  input.onblur = close;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const chosen = event.key === "Enter" && list.children[active];
    if (step || chosen) event.preventDefault();
    if (chosen) chosen.click();
    else if (step && list.hidden) open("");
    else if (step) activate(Math.max(0, Math.min(active + step, list.children.length - 1)));
    else if (["Enter", "Escape"].includes(event.key)) close();
  };
  list.onmousedown = (event) => event.preventDefault(); // The field keeps the focus.
  list.onscroll = () => {
    if (shown.found.length < shown.total && list.scrollTop + 2 * list.clientHeight > list.scrollHeight) open(shown.text, shown.found);
  };
}
