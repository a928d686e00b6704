// The results page: one batch gives a cover for each card.

import { draw, find, get, parameters, post, reportClick } from "./api.js";
import { $, button, copy, count, credited, element, heart, picture, suggestions } from "./elements.js";
import { NO_PICK, changeUrl, didYouMean, inUrl, numberInUrl, say, showSlider, start, toggled } from "./shell.js";

const PER_PAGE = 24;
const PAGE_VARIETY = 0.25;
const cards = new Map(); // By item. A card is kept while its item stays, and so is the focus on it.

async function show(signal) {
  const [url, notes] = [inUrl(), []];
  const [text, user, saved] = [url.get("q")?.trim() ?? "", url.get("user") ?? "", url.getAll("history")];
  const aspect = shapeInUrl(notes);
  const variety = numberInUrl($("#page_variety"), notes) ?? PAGE_VARIETY;
  showSlider($("#page_variety"), variety);
  showHearts();
  [$("#q").value, $("#user").value] = [text, user];

  const { topics, words } = await get("topics", {}, signal);
  const topic = topics.find((name) => name === text) ?? topics.find((name) => name.toLowerCase() === text.toLowerCase());
  const query = topic ?? ((words && text) || undefined);
  showTopics(topics, topic, words);
  const { found, total, offset } = await itemsOfPage(query ? "" : text, signal);
  if (text && !query && !total) notes.push(...nothingFound(text, topics, found));

  const question = { history: saved, query, aspect, page_variety: variety, fallback: true };
  const pairs = found.map(({ id }) => ({ user, item: id }));
  const [answer, isKnown] = await Promise.all([
    pairs.length ? post("explain/batch", { k: 1, pairs, ...question }, signal) : { results: [], warnings: [] },
    !user || get("users/photos", { user, limit: 1 }, signal).catch(() => null),
  ]);
  if (!isKnown) notes.push(...(await didYouMean("user", user, (id) => change({ user: id }))));
  signal.throwIfAborted();

  const changed = showCards(answer.results, found, { user, history: saved, query, aspect });
  $("#cards").style.setProperty("--aspect", aspect.replace(":", "/"));
  showSummary({ text, query, saved, changed, user: isKnown && user });
  showPager(offset, found.length, total);
  say(...notes, ...answer.warnings);
  document.title = `${text ? `${text} · ` : ""}pu-elvis`;
}

function shapeInUrl(notes) {
  const [select, asked] = [$("#aspect"), inUrl().get("aspect")];
  const isListed = [...select.options].some(({ value }) => value === asked);
  if (!isListed && /^[1-9]\d{0,3}:[1-9]\d{0,3}$/.test(asked)) select.add(new Option(asked));
  else if (asked && !isListed) notes.push(`A shape is written like 16:9, so “${asked}” was not used.`);
  select.value = asked;
  if (!select.value) select.selectedIndex = 0;
  return select.value;
}

async function itemsOfPage(q, signal) {
  const page = Math.min(Math.max(Number.parseInt(inUrl().get("page")) || 1, 1), 1e6);
  const offset = (page - 1) * PER_PAGE;
  const listed = await find("item", { q, limit: PER_PAGE, offset }, signal);
  if (listed.found.length || page === 1) return { ...listed, offset };
  changeUrl({ page: "" }, "replaceState");
  return itemsOfPage(q, signal);
}

function nothingFound(text, topics, near) {
  const way = topics.length ? "Try one of its topics:" : "The command “puelvis topic” teaches it a topic from a dozen photos.";
  return [
    `No topic or item is called “${text}”${near.length ? ", so these are the items that are spelt like it" : ""}.`,
    `This model does not read free words. ${way}`,
    ...topics.slice(0, 5).map((name) => button(name, () => search(name))),
    button("Show all items", () => search("")),
  ];
}

function showTopics(topics, chosen, words) {
  const kinds = [words ? "any words" : topics.length && "a topic", "an item"].filter(Boolean);
  $("#q").placeholder = `Search for ${kinds.join(" or ")}`;
  const chips = $("#topics");
  if (JSON.stringify(topics) !== chips.dataset.names) {
    chips.dataset.names = JSON.stringify(topics);
    const chip = (name) => button(name, ({ target }) => search(target.ariaPressed === "true" ? "" : name), { className: "chip" });
    chips.replaceChildren(...topics.map(chip));
  }
  for (const chip of chips.children) chip.ariaPressed = chip.textContent === chosen;
}

// Returns how many of the cards that were there already have another cover.
function showCards(rows, items, context) {
  let changed = 0;
  const listed = rows.map((row, n) => {
    const card = cards.get(row.item) ?? newCard(row.item);
    const [pick] = row.photos;
    const link = card.querySelector("a.open");
    link.href = `item?${parameters({ item: row.item, ...context, cover: pick?.photo })}`;
    link.onclick = link.onauxclick = ({ button }) => void (row.impression && button < 2 && reportClick(row.impression));
    const cover = JSON.stringify([pick?.url, pick?.crop]);
    if (card.dataset.cover !== cover) {
      changed += "photo" in card.dataset && card.dataset.photo !== (pick?.photo ?? "");
      Object.assign(card.dataset, { cover, photo: pick?.photo ?? "" });
      const blank = element("span", { className: "picture" }, NO_PICK[row.status]);
      card.querySelector(".cover").replaceChildren(pick ? picture(pick, 400, { loading: n < 8 ? "eager" : "lazy" }) : blank);
    }
    card.querySelector("small").textContent = count(items[n].photos, "photo");
    card.querySelector(".about").replaceChildren(...(pick ? about(pick, context.query) : []));
    return card;
  });
  cards.clear();
  rows.forEach(({ item }, n) => cards.set(item, listed[n]));
  const present = [...$("#cards").children];
  if (present.length !== listed.length || listed.some((card, n) => card !== present[n])) $("#cards").replaceChildren(...listed);
  showHearts();
  return changed;
}

function about(pick, query) {
  const words = pick.match > 0.5 ? `${Math.round(100 * pick.match)}% match` : "No match";
  const match = query && element("span", { className: "match" }, words);
  return [match, element("p", { className: "why" }, pick.why), credited(pick.credit)].filter(Boolean);
}

function newCard(item) {
  const title = element("span", { className: "title" }, element("h2", {}, item), element("small"));
  const link = element("a", { className: "open", ariaLabel: `All picks of ${item}` }, element("span", { className: "cover" }), title);
  return element("li", { className: "card" }, link, heart(`Save ${item}`, () => change(toggled("history", item)), false), element("div", { className: "about" }));
}

function showHearts() {
  const saved = inUrl().getAll("history");
  for (const [item, card] of cards) card.querySelector(".heart").ariaPressed = saved.includes(item);
}

function showSummary({ text, query, saved, changed, user }) {
  const basis = [user && `${user}'s photos`, saved.length && count(saved.length, "saved item"), query && `“${query}”`].filter(Boolean);
  const chosen = basis.length ? `Covers chosen for ${new Intl.ListFormat("en").format(basis)}.` : "A visitor's covers. Save an item with its heart, and the other covers follow your taste.";
  const filter = text && !query ? `Items named like “${text}”. ` : "";
  $("#summary").textContent = filter + chosen + (changed ? ` ${count(changed, "cover")} changed.` : "");
  const forget = (item) => {
    $("#summary").focus();
    change(toggled("history", item));
  };
  const chip = (item) => button(item, () => forget(item), { className: "chip saved", ariaLabel: `Forget ${item}` });
  $("#saved").replaceChildren(...saved.map(chip));
}

function showPager(offset, shown, total) {
  const page = offset / PER_PAGE + 1;
  $("#pager").hidden = total <= PER_PAGE;
  $("#pager span").textContent = `${(offset + 1).toLocaleString("en")} to ${(offset + shown).toLocaleString("en")} of ${count(total, "item")}`;
  for (const [id, to, isLast] of [["#previous", page - 1, page === 1], ["#next", page + 1, offset + shown >= total]]) {
    $(id).disabled = isLast;
    $(id).onclick = async () => {
      await change({ page: to > 1 && to });
      scrollTo(0, 0);
      $("#summary").focus();
    };
  }
}

async function topicsAndItems(text, offset) {
  const { topics } = await get("topics");
  const named = topics.filter((name) => name.toLowerCase().includes(text.toLowerCase())).map((id) => ({ id, note: "topic" }));
  const { found, total } = await find("item", { q: text, limit: 50, offset: offset && offset - named.length });
  return { found: [...(offset ? [] : named), ...found], total: total && total + named.length };
}

const change = start(show);
const search = (q) => change({ q, page: "" });
const onSubmit = (act) => (event) => (event.preventDefault(), act());

$("#search").onsubmit = onSubmit(() => search($("#q").value.trim()));
$("#person").onsubmit = onSubmit(() => change({ user: $("#user").value.trim() }));
$("#draw").onclick = () => draw("user", inUrl().get("user"), 200).then((user) => change({ user }), () => change());
$("#aspect").onchange = ({ target }) => change({ aspect: target.value });
$("#page_variety").oninput = ({ target }) => showSlider(target, target.value);
$("#page_variety").onchange = ({ target }) => change({ page_variety: target.value });
$("#share").onclick = ({ target }) => copy(location.href, target);
suggestions($("#q"), topicsAndItems, ({ id, note }) => (note ? search(id) : location.assign(`item?${parameters({ item: id, user: inUrl().get("user") })}`)));
suggestions($("#user"), (q, offset) => find("user", { q, offset, limit: 50 }), ({ id }) => change({ user: id }));
