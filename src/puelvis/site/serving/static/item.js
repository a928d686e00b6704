// One item: a user's picks beside a visitor's.

import { draw, find, get, itemName, parameters, post } from "./api.js";
import { $, button, copy, count, credited, element, heart, picture, suggestions } from "./elements.js";
import { NO_PICK, changeUrl, didYouMean, fill, inUrl, numberInUrl, say, showSlider, start, toggled } from "./shell.js";
import { prepare, survivors } from "./uploads.js";

const SLIDERS = ["personal", "typical", "variety"];
const notes = []; // What to say with the next answer.
let uploads = [];
let usedUploads = false;
let beforeUploads = {}; // The user and their likes, which come back if no upload can be used.

async function show(signal, health) {
  if (!inUrl().get("item")) await drawQuestion(signal);
  const question = questionInUrl(health.defaults);
  const { user, item, k, typical, variety, query, aspect } = question;
  const name = await itemName(item);
  signal.throwIfAborted();
  fill($("#item"), name);
  const cover = inUrl().get("cover");
  const listed = await photosOf([...question.liked, cover].filter(Boolean), signal);
  question.liked = stillShown(question.liked, listed);
  const mine = uploadsInUse();
  const images = mine.length ? mine.map(({ base64 }) => base64) : undefined;
  const answers = await Promise.all([
    post("explain", { ...question, images, log: false }, signal),
    post("explain", { item, k, typical, variety, query, aspect, log: false }, signal),
    user && get("users/photos", { user, limit: 11 }, signal).catch(() => null),
  ]).catch((error) => error);
  signal.throwIfAborted();
  if (answers.status === 404) return showUnknown(item, signal, health);
  if (images && [413, 422].includes(answers.status)) {
    uploads = survivors(uploads, answers, notes);
    changeUrl(uploads.length ? { uploads: uploads.length } : { ...beforeUploads, uploads: "" }, "replaceState");
    return show(signal, health);
  }
  if (images && answers.status === 503) {
    notes.push(answers.message);
    changeUrl({ ...beforeUploads, uploads: "" }, "replaceState");
    return show(signal, health);
  }
  if (answers instanceof Error) throw answers;

  const [answer, visitor, own] = answers;
  const unknown = user && !own ? await didYouMean("user", user, (id) => change(ofUser(id))) : [];
  signal.throwIfAborted();
  keepingFocus(() => {
    showCover(listed.get(cover), item);
    showTaste(user, own, mine, question.liked.map((photo) => listed.get(photo)));
    showLists({ ...question, name }, answer, visitor, own, mine);
  });
  say(...notes.splice(0), ...answer.warnings, ...unknown);
  $("header a").href = `./?${parameters({ user: own && user, history: question.history, q: query, aspect, typical })}`;
  document.title = `${name}, for ${user || "a visitor"} · pu-elvis`;
}

// A user with many photos shows best what the model does.
async function drawQuestion(signal) {
  const [item, user] = await Promise.all([draw("item"), location.search ? inUrl().get("user") : draw("user", "", 10)]);
  signal.throwIfAborted();
  changeUrl({ item, user }, "replaceState");
}

function questionInUrl(defaults) {
  const url = inUrl();
  const question = { user: url.get("user") ?? "", item: url.get("item"), liked: url.getAll("liked"), history: url.getAll("history") };
  for (const name of ["query", "aspect"]) question[name] = url.get(name) ?? undefined;
  for (const name of ["k", ...SLIDERS]) question[name] = numberInUrl($(`#${name}`), notes);
  question.k ??= 6;
  for (const name of ["user", "k"]) fill($(`#${name}`), question[name]);
  for (const name of SLIDERS) showSlider($(`#${name}`), question[name] ?? defaults[name]);
  const context = [question.query && `“${question.query}”`, question.history.length && count(question.history.length, "saved item"), question.aspect && `the shape ${question.aspect}`];
  $("#context").hidden = !context.some(Boolean);
  $("#context span").textContent = `As on the results page, these picks are for ${new Intl.ListFormat("en").format(context.filter(Boolean))}.`;
  return question;
}

// Returns those that may be shown, by id, with their URLs and credits.
async function photosOf(ids, signal) {
  const { photos } = ids.length ? await get("photos", { photo: ids }, signal) : { photos: [] };
  return new Map(photos.map((one) => [one.photo, one]));
}

function stillShown(liked, listed) {
  const shown = liked.filter((photo) => listed.has(photo));
  const gone = liked.length - shown.length;
  if (gone) {
    notes.push(`Left out ${count(gone, "liked photo")} that the site no longer shows.`);
    changeUrl({ liked: shown }, "replaceState");
  }
  return shown;
}

// The URL only counts the uploads. Back and Forward turn them off and on, and a reload loses them.
function uploadsInUse() {
  const [areAsked, wereUsed] = [inUrl().has("uploads"), usedUploads];
  usedUploads = areAsked && uploads.length > 0;
  if (areAsked && !uploads.length) {
    notes.push("This link was made with uploaded photos, which a link cannot hold. These picks are without them.");
    changeUrl({ uploads: "" }, "replaceState");
  }
  if (wereUsed && !areAsked && uploads.length) {
    const again = button("Use them again", () => change({ uploads: uploads.length, user: "" }));
    notes.push(`These picks are without your ${count(uploads.length, "uploaded photo")}.`, again);
  }
  return usedUploads ? uploads : [];
}

// What was typed may be an item's name.
async function showUnknown(item, signal, health) {
  const named = (await find("item", { q: item, limit: 2 }, signal)).found.filter(({ name }) => name?.toLowerCase() === item.toLowerCase());
  if (named.length === 1 && named[0].id !== item) {
    changeUrl({ item: named[0].id }, "replaceState");
    return show(signal, health);
  }
  const offered = await didYouMean("item", item, (id) => change({ item: id }));
  for (const part of ["#results", "#cover", "#taste"]) $(part).hidden = true;
  say(...offered, element("a", { href: `./?${parameters({ q: item })}` }, "or search the results page for it"));
}

// The cards are drawn anew, so the focus goes to the new button of the same photo, or to what is left nearby.
function keepingFocus(redraw) {
  const focused = document.activeElement;
  const section = focused.closest("section");
  const photo = focused.closest("figure")?.dataset.photo;
  redraw();
  if (focused.isConnected || !section) return;
  const home = section.checkVisibility() ? section : $("#results");
  const figure = [...home.querySelectorAll("figure")].find((one) => one.dataset.photo === photo);
  const near = [figure?.querySelector(".corner"), ...home.querySelectorAll(".corner")];
  near.find((one) => one?.checkVisibility())?.focus();
}

function figure(shown, width, corner, ...caption) {
  const made = element("figure", {}, picture(shown, width), corner, element("figcaption", {}, credited(shown.credit), ...caption));
  made.dataset.photo = shown.photo;
  return made;
}

function like({ photo }) {
  const toggle = ({ target }) => {
    change(toggled("liked", photo));
    target.ariaPressed = inUrl().getAll("liked").includes(photo);
  };
  return heart("Like this photo", toggle, inUrl().getAll("liked").includes(photo));
}

function copyableId({ photo }) {
  const copying = button("Copy id", ({ target }) => copy(photo, target), { className: "link", title: "For puelvis remove-photo, pin or why" });
  return element("p", { className: "id" }, element("code", { title: photo }, photo), copying);
}

function showCover(cover, item) {
  $("#cover").hidden = cover?.item !== item;
  $("#cover").replaceChildren(...(cover ? [picture(cover, 200), element("div", {}, element("h2", {}, "The cover that you clicked"), copyableId(cover), credited(cover.credit))] : []));
}

function showTaste(user, own, mine, liked) {
  const remove = (gone) => () => {
    uploads = uploads.filter((kept) => kept !== gone);
    changeUrl({ uploads: uploads.length || "" }, "replaceState");
    change();
  };
  const upload = (one) => figure(one, 200, button("×", remove(one), { className: "corner", ariaLabel: `Remove ${one.photo}` }), one.photo);
  const more = own && own.total > own.photos.length ? ` (${own.photos.length} of ${own.total.toLocaleString("en")})` : "";
  const strips = [
    ["#theirs", `${user}'s own photos${more}`, (own?.photos ?? []).map((one) => figure(one, 200, null, one.item_name))],
    ["#uploaded", "Your photos", mine.map(upload)],
    ["#liked", "Liked photos", liked.map((one) => figure(one, 200, like(one), one.item_name))],
  ];
  for (const [id, title, figures] of strips) {
    $(id).hidden = !figures.length;
    $(`${id} h2`).textContent = title;
    $(`${id} .strip`).replaceChildren(...figures);
  }
  $("#taste").hidden = strips.every(([, , figures]) => !figures.length);
}

function showLists(question, answer, visitor, own, mine) {
  const { user, name, liked, history, personal } = question;
  const used = [
    own?.total && personal !== 0 && `${user}'s ${count(own.total, "photo")}`,
    mine.length && personal !== 0 && `your ${count(mine.length, "photo")}`,
    liked.length && count(liked.length, "liked photo"),
    history.length && count(history.length, "saved item"),
  ].filter(Boolean);
  const [first, second] = [answer, visitor].map(({ photos }) => JSON.stringify(photos.map(({ photo }) => photo)));
  const outcome = first === second ? "The list is the same as for a visitor." : answer.personalised ? "" : differs(own, mine);
  const basis = answer.personalised
    ? `Personalised from ${new Intl.ListFormat("en").format(used) || "what the model learnt"}.`
    : `Not personalised${personal === 0 ? ", since Personal is at 0" : ""}.`;
  showList($("#picks"), `${name}, for ${user || "you"}`, `${basis} ${outcome}`, answer, liked, mine);
  showList($("#visitor"), `${name}, for a visitor`, "What anyone without photos or likes sees.", visitor, liked, mine);
  $("#picks").hidden = !(user || mine.length || liked.length || history.length);
  $("#results").style.setProperty("--aspect", question.aspect?.replace(":", "/") ?? 1);
  $("#results").hidden = false;
}

const differs = (own, mine) => (own?.total || mine.length ? "It differs from a visitor's list, as nobody is shown their own photos or copies of them." : "");

function showList(section, title, basis, answer, liked, mine) {
  const because = ({ reason, reason_url: url, reason_credit: credit }) => {
    const shown = url ? { photo: reason, url } : mine[reason?.replace("given:", "")];
    const words = url ? (liked.includes(reason) ? "Like this liked photo" : "Like their own photo") : "Like your photo";
    return shown && element("div", { className: "reason" }, picture(shown, 200), element("div", {}, words, credited(credit)));
  };
  const card = (pick, n) => {
    const made = figure(pick, 400, like(pick), because(pick), element("p", { className: "why" }, pick.why), copyableId(pick));
    made.append(element("span", { className: "rank" }, String(n + 1)));
    return made;
  };
  section.querySelector("h2").textContent = title;
  section.querySelector(".soft").textContent = NO_PICK[answer.status] ?? basis;
  section.querySelector(".grid").replaceChildren(...answer.photos.map(card));
}

const change = start(show);
// Likes and uploads belong to one person.
const ofUser = (user) => (user === (inUrl().get("user") ?? "") ? {} : { user, liked: [], uploads: "" });
// The field shows the item's name, and the URL holds its id.
const typedItem = ({ value, dataset }) => (value === dataset.filled ? inUrl().get("item") : value.trim());
const typed = () => ({ ...ofUser($("#user").value.trim()), item: typedItem($("#item")), k: $("#k").value === "6" ? "" : $("#k").value });

for (const kind of ["user", "item"]) {
  const choose = (id) => {
    Object.assign($(`#${kind}`), { value: id }).dataset.filled = "";
    change(typed());
  };
  suggestions($(`#${kind}`), (q, offset) => find(kind, { q, offset, limit: 50 }), ({ id }) => choose(id));
  $(`[data-draw=${kind}]`).onclick = () => draw(kind, inUrl().get(kind), kind === "user" ? 200 : Infinity).then(choose, () => change());
}
for (const name of SLIDERS) {
  $(`#${name}`).oninput = ({ target }) => showSlider(target);
  $(`#${name}`).onchange = ({ target }) => change({ ...typed(), [name]: target.value });
}
$("#question").onsubmit = (event) => {
  event.preventDefault();
  change(typed());
};
$("#context button").onclick = () => change({ query: "", history: [], aspect: "" });
$("#own").onchange = async ({ target }) => {
  const kept = usedUploads ? uploads : [];
  const added = await prepare([...target.files], kept.length, notes);
  target.value = "";
  if (added.length) uploads = [...kept, ...added];
  beforeUploads = { user: inUrl().get("user"), liked: inUrl().getAll("liked") };
  // The photos stand alone: among a user's hundred, a few would change nothing.
  change(added.length ? { ...ofUser(""), uploads: uploads.length } : {});
};
$("#share").onclick = ({ target }) => {
  if (usedUploads) say(`The link does not hold your ${count(uploads.length, "uploaded photo")}, so it shows other picks.`);
  copy(location.href, target);
};
