// The results page: one batch gives a cover for each card.

import { draw, find, get, itemName, nameOf, parameters, post } from "./api.js";
import { $, button, copy, count, credited, element, heart, picture, suggestions } from "./elements.js";
import { reportClick, watchCovers } from "./impressions.js";
import { NO_PICK, changeUrl, didYouMean, fill, inUrl, numberInUrl, say, showSlider, start, toggled, visitorInUrl } from "./shell.js";

const PER_PAGE = 24;
const SLIDERS = ["typical", "page_variety", "explore"];
const DEFAULTS = { page_variety: 0.25, explore: 0 };
const CLICK_PATIENCE = 1000;
const seed = (sessionStorage.seed ??= Math.random().toString(36).slice(2)); // So that a reload explores the same photos.
const cards = new Map(); // By item. A card is kept while its item stays, and so is the focus on it.

async function show(signal, health) {
  const [url, notes] = [inUrl(), []];
  const [text, user, saved] = [url.get("q")?.trim() ?? "", url.get("user") ?? "", url.getAll("history")];
  const aspect = shapeInUrl(notes);
  const dials = Object.fromEntries(SLIDERS.map((name) => [name, numberInUrl($(`#${name}`), notes) ?? DEFAULTS[name]]));
  for (const name of SLIDERS) showSlider($(`#${name}`), dials[name] ?? health.defaults[name]);
  showHearts();
  fill($("#q"), text);
  fill($("#user"), user);

  const { topics, words } = await get("topics", {}, signal);
  const topic = topics.find((name) => name === text) ?? topics.find((name) => name.toLowerCase() === text.toLowerCase());
  const query = topic ?? (words && text && !(await namesAnItem(text, signal)) ? text : undefined);
  showTopics(topics, topic, words);
  const { found, total, offset } = await itemsOfPage(query ? "" : text, signal);
  if (text && !query && !total) notes.push(...nothingFound(text, topics, found));

  const pairs = found.map(({ id }, n) => ({ user, item: id, position: offset + n + 1 }));
  const batch = { k: 1, pairs, history: saved, query, aspect, ...dials, seed: dials.explore ? seed : undefined, fallback: true, log: false };
  const [answer, savedNames, isKnown] = await Promise.all([
    pairs.length ? post("explain/batch", batch, signal) : { results: [], warnings: [] },
    Promise.all(saved.map(itemName)),
    !user || get("users/photos", { user, limit: 1 }, signal).catch(() => null),
  ]);
  if (!isKnown) notes.push(...(await didYouMean("user", user, (id) => change({ user: id }))));
  signal.throwIfAborted();

  const changed = showCards(answer.results, found, { user, history: saved, query, aspect, typical: dials.typical });
  watchCovers(batch, answer.results.map(({ item, photos }) => ({ holder: cards.get(item).querySelector(".cover"), photo: photos[0]?.photo })));
  $("#cards").style.setProperty("--aspect", aspect.replace(":", "/"));
  showSummary({ text, query, saved, savedNames, changed, user: isKnown && user });
  showPager(offset, found.length, total);
  say(...notes, ...answer.warnings);
  document.title = `${text ? `${text} · ` : ""}pu-elvis`;
}

// Where the model reads free words, only an item's whole name or id is taken for an item.
async function namesAnItem(text, signal) {
  const { found } = await find("item", { q: text, limit: 1 }, signal);
  return found.some((item) => [item.id, nameOf(item)].some((name) => !name.localeCompare(text, "en", { sensitivity: "base" })));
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
  const kinds = [words ? "words" : topics.length && "topics", "items"].filter(Boolean);
  $("#q").placeholder = `Search ${kinds.join(" or ")}`;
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
    const card = cards.get(row.item) ?? newCard(items[n]);
    const [pick] = row.photos;
    const link = card.querySelector("a.open");
    link.href = `item?${parameters({ item: row.item, ...context, cover: pick?.photo })}`;
    const cover = JSON.stringify([pick?.url, pick?.crop, pick?.caption]);
    if (card.dataset.cover !== cover || !card.querySelector("img")) {
      changed += "photo" in card.dataset && card.dataset.photo !== (pick?.photo ?? "");
      Object.assign(card.dataset, { cover, photo: pick?.photo ?? "" });
      const blank = element("span", { className: "picture" }, NO_PICK[row.status]);
      card.querySelector(".cover").replaceChildren(pick ? picture(pick, 400, { loading: n < 8 ? "eager" : "lazy" }) : blank);
    }
    card.querySelector("small").textContent = count(items[n].photos, "photo");
    card.querySelector(".about").replaceChildren(...(pick ? about(pick) : []));
    return card;
  });
  cards.clear();
  rows.forEach(({ item }, n) => cards.set(item, listed[n]));
  const present = [...$("#cards").children];
  if (present.length !== listed.length || listed.some((card, n) => card !== present[n])) $("#cards").replaceChildren(...listed);
  showHearts();
  return changed;
}

function about(pick) {
  const match = pick.reasons.some(({ code }) => code === "query") && element("span", { className: "match" }, "Match");
  return [match, element("p", { className: "why" }, pick.why), credited(pick.credit)].filter(Boolean);
}

function newCard(item) {
  const [name, cover] = [nameOf(item), element("span", { className: "cover" })];
  const title = element("span", { className: "title" }, element("h2", { title: name }, name), element("small"));
  const link = element("a", { className: "open", title: `All picks of ${name}` }, cover, title);
  link.onauxclick = ({ button }) => void (button === 1 && reportClick(cover));
  link.onclick = async (event) => {
    const reported = reportClick(cover);
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // This page stays open.
    event.preventDefault();
    await Promise.race([reported, new Promise((resolve) => setTimeout(resolve, CLICK_PATIENCE))]);
    location.assign(link.href);
  };
  const save = heart(`Save ${name}`, () => change(toggled("history", item.id)), false);
  return element("li", { className: "card" }, link, save, element("div", { className: "about" }));
}

function showHearts() {
  const saved = inUrl().getAll("history");
  for (const [item, card] of cards) card.querySelector(".heart").ariaPressed = saved.includes(item);
}

function showSummary({ text, query, saved, savedNames, changed, user }) {
  const basis = [user && `${user}'s photos`, saved.length && count(saved.length, "saved item"), query && `“${query}”`].filter(Boolean);
  const chosen = basis.length ? `Covers chosen for ${new Intl.ListFormat("en").format(basis)}.` : "A visitor's covers. Save an item with its heart, and the other covers follow your taste.";
  const filter = text && !query ? `Items named like “${text}”. ` : "";
  $("#summary").textContent = filter + chosen + (changed ? ` ${count(changed, "cover")} changed.` : "");
  const forget = (item) => {
    $("#summary").focus();
    change(toggled("history", item));
  };
  const chip = (item, n) => button(savedNames[n], () => forget(item), { className: "chip saved", ariaLabel: `Forget ${savedNames[n]}` });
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
const search = (q) => change({ q: ($("#q").value = q), page: "" });
const onSubmit = (act) => (event) => (event.preventDefault(), act());

$("#search").onsubmit = onSubmit(() => search($("#q").value.trim()));
$("#person").onsubmit = onSubmit(() => change({ user: $("#user").value.trim() }));
$("#draw").onclick = () => draw("user", inUrl().get("user"), 200).then((user) => change({ user }), () => change());
$("#aspect").onchange = ({ target }) => change({ aspect: target.value });
for (const name of SLIDERS) {
  $(`#${name}`).oninput = ({ target }) => showSlider(target);
  $(`#${name}`).onchange = ({ target }) => change({ [name]: target.value });
}
$("#share").onclick = ({ target }) => copy(location.href, target);
suggestions($("#q"), topicsAndItems, ({ id, note }) => (note ? search(id) : location.assign(`item?${parameters({ item: id, ...visitorInUrl() })}`)));
suggestions($("#user"), (q, offset) => find("user", { q, offset, limit: 50 }), ({ id }) => change({ user: ($("#user").value = id) }));
