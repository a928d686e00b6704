// The question lives in the URL, so that Back, a reload and a shared link all bring it back.

import { Refusal, get, post, token, upload } from "./api.js";
import { cornerButton, element, ownCard, pickCard } from "./cards.js";

const $ = (selector) => document.querySelector(selector);
const fields = Object.fromEntries([...document.querySelectorAll("#question input")].map((input) => [input.name, input]));
const SLIDERS = ["personal", "variety"];
const MOST_UPLOADS = 200;
const NOTHING = {
  "no photos by others": "Nobody else has a photo of this item.",
  "nothing left to show": "Every photo of this item is hidden by the site's rules.",
};

let uploads = [];
let skipped = []; // What to say of files that could not be used.
let asking = new AbortController();
let defaults = {};
const likedPhotos = new Map();

const inUrl = () => new URLSearchParams(location.search);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function say(isProblem, ...parts) {
  $("#status").className = isProblem ? "problem" : "";
  $("#status").replaceChildren(...parts);
}

// Changes some of the question, and asks it.
function change(values) {
  const query = inUrl();
  if ("user" in values && values.user !== (query.get("user") ?? "")) {
    query.delete("liked");
    if (values.user) uploads = [];
  }
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const one of [value].flat().filter(Boolean)) query.append(name, one);
  }
  query.sort();
  if (`?${query}` !== location.search) history.pushState(null, "", `?${query}`);
  return ask();
}

const typed = () => ({ user: fields.user.value.trim(), item: fields.item.value.trim(), k: fields.k.value });
const draw = async (kind, limit = 1) => (await get(`${kind}s`, { random: true, limit }))[`${kind}s`];

async function ask() {
  asking.abort(); // A late answer must not appear under a newer question.
  const { signal } = (asking = new AbortController());
  const query = inUrl();
  const question = { user: query.get("user") ?? "", item: query.get("item") ?? "", k: Number(query.get("k") ?? 6), liked: query.getAll("liked") };
  for (const name of SLIDERS) if (query.has(name)) question[name] = Number(query.get(name));
  if (question.user) uploads = [];
  for (const name of ["user", "item", "k", ...SLIDERS]) fields[name].value = question[name] ?? defaults[name];
  showSliders();
  $("#results").ariaBusy = true;
  try {
    if (!question.item) throw new Refusal(0, "Type an item, or draw one.");
    if (!(Number.isInteger(question.k) && question.k >= 1 && question.k <= 1000)) throw new Refusal(0, "Ask for 1 to 1,000 photos.");
    const images = uploads.length ? uploads.map(({ base64 }) => base64) : undefined;
    const [answer, visitor, own] = await Promise.all([
      post("explain", { ...question, images }, signal),
      post("explain", { item: question.item, k: question.k, variety: question.variety }, signal),
      question.user && get("users/photos", { user: question.user, limit: 11 }, signal).catch(() => null),
    ]);
    if (signal.aborted) return;
    show(question, answer, visitor, own);
    if (question.user && !own) await suggest("user", question.user, signal, "This is a visitor's order.");
  } catch (error) {
    if (!signal.aborted) await refused(error, question, signal);
  }
}

function show(question, answer, visitor, own) {
  showTaste(question, own);
  const used = [
    own?.total && `${question.user}'s ${count(own.total, "photo")}`,
    uploads.length && `your ${count(uploads.length, "photo")}`,
    question.liked.length && count(question.liked.length, "liked photo"),
  ].filter(Boolean);
  const hasUser = Boolean(question.user || used.length);
  const basis = answer.personalised ? `Personalised from ${used.join(" and ") || "what the model learnt"}.` : "Not personalised: the same as for a visitor.";
  showPicks($("#picks"), `${question.item}, for ${question.user || "you"}`, basis, answer, question);
  showPicks($("#visitor"), `${question.item}, for a visitor`, "What anyone without photos or likes sees.", visitor, question);
  $("#picks").hidden = !hasUser;
  Object.assign($("#results"), { hidden: false, ariaBusy: false });
  $("#unlock").hidden = true;
  const notes = [...skipped.splice(0), ...answer.warnings];
  say(notes.length, notes.join(" "));
  $("footer").textContent = `Answered by ${answer.version ?? answer.model}, generation ${answer.generation}.`;
  document.title = `${question.item}, for ${question.user || "a visitor"} · pu-elvis`;
}

function showTaste({ user, liked }, own) {
  const remove = (gone) => () => {
    uploads = uploads.filter((kept) => kept !== gone);
    ask();
  };
  const cards = [
    ...uploads.map((one) => ownCard(one, one.photo, cornerButton("×", `Remove ${one.photo}`, remove(one)))),
    ...liked.map((photo) => {
      const shown = likedPhotos.get(photo) ?? { photo, url: `/photos/${encodeURIComponent(photo)}` };
      return ownCard(shown, "liked", likeButton(shown, liked));
    }),
    ...(own?.photos ?? []).map((shown) => ownCard(shown, shown.item)),
  ];
  const more = own && own.total > own.photos.length ? ` (${own.photos.length} of ${own.total.toLocaleString("en")})` : "";
  $("#taste h2").textContent = own?.total ? `${user}'s own photos${more}` : cards.length ? "Your photos" : "No photos to go by yet: like one below, or add some";
  $("#taste .strip").replaceChildren(...cards);
  $("#taste").hidden = false;
}

function likeButton(shown, liked) {
  const isLiked = liked.includes(shown.photo);
  return cornerButton("♥", isLiked ? "Take the like back" : "Like this photo", () => {
    likedPhotos.set(shown.photo, shown);
    change({ liked: isLiked ? liked.filter((photo) => photo !== shown.photo) : [...liked, shown.photo] });
  }, isLiked);
}

function showPicks(section, title, basis, answer, { liked }) {
  const reasonOf = ({ reason, reason_url: url, reason_credit: credit }) => {
    if (url) return { photo: reason, url, credit, words: liked.includes(reason) ? "Like this liked photo" : "Like their own photo" };
    return reason && { ...uploads[reason.replace("given:", "")], words: "Like your photo" };
  };
  section.querySelector("h2").textContent = title;
  section.querySelector(".soft").textContent = NOTHING[answer.status] ?? basis;
  section.querySelector(".grid").replaceChildren(...answer.photos.map((pick, n) => pickCard(pick, n + 1, reasonOf(pick), likeButton(pick, liked))));
}

async function suggest(kind, name, signal, more = "") {
  const found = await get(`${kind}s`, { q: name.slice(0, 200), limit: 5 }, signal).catch(() => ({}));
  if (signal.aborted) return;
  const near = (found[`${kind}s`] ?? []).map(({ id }) => element("button", { type: "button", onclick: () => change({ [kind]: id }) }, id));
  say(true, `There is no ${kind} “${name}”. ${more} ${near.length ? "Did you mean" : ""}`, ...near);
}

async function refused(error, question, signal) {
  const unreadable = /^Cannot read image (\d+)/.exec(error.message);
  if (unreadable || (uploads.length && [413, 422].includes(error.status))) {
    const gone = unreadable ? uploads.splice(unreadable[1], 1) : uploads.splice(0);
    skipped.push(unreadable ? `Left out ${gone[0].photo}: it is not a photo that can be read.` : `Your photos cannot be used. ${error.message}`);
    return ask();
  }
  $("#results").hidden = $("#taste").hidden = true;
  if (error.status === 404 && question) return suggest("item", question.item, signal);
  if (error.status === 401) {
    $("#unlock").hidden = false;
    return say(token.get(), token.get() ? "That token is wrong." : "");
  }
  say(true, (error instanceof Refusal && error.message) || "The server does not answer. Press Explain to try again.");
}

function showSliders() {
  for (const name of SLIDERS) $(`output[for=${name}]`).value = Number(fields[name].value).toFixed(2);
}

async function start() {
  try {
    const health = await get("health");
    $("#synthetic").hidden = !health.synthetic;
    defaults = health.defaults;
    if (!inUrl().has("item")) {
      // A user with many photos shows best what the model does.
      const [{ users }, [item]] = await Promise.all([get("users", { limit: 10 }), draw("item")]);
      const query = new URLSearchParams({ item: item.id, user: users[Math.floor(Math.random() * users.length)].id, ...Object.fromEntries(inUrl()) });
      if (!inUrl().has("item")) history.replaceState(null, "", `?${query}`);
    }
    await ask();
  } catch (error) {
    await refused(error);
  }
}

for (const kind of ["user", "item"]) {
  const offer = async () => {
    const q = fields[kind].value;
    const found = await get(`${kind}s`, { q }).catch(() => null);
    if (!found || q !== fields[kind].value) return;
    $(`#${kind}s`).replaceChildren(...found[`${kind}s`].map(({ id, photos }) => element("option", { value: id }, count(photos, "photo"))));
  };
  fields[kind].onfocus = offer;
  // Choosing a suggestion asks at once. Typing only renews the suggestions.
  fields[kind].oninput = ({ inputType }) => (inputType && inputType !== "insertReplacementText" ? offer() : change(typed()));
  $(`[data-draw=${kind}]`).onclick = () => draw(kind).then(([{ id }]) => change({ ...typed(), [kind]: id }), refused);
}
for (const name of SLIDERS) {
  fields[name].oninput = showSliders;
  fields[name].onchange = () => change({ ...typed(), [name]: fields[name].value });
}
$("#question").onsubmit = (event) => {
  event.preventDefault();
  change(typed());
};
$("#unlock").onsubmit = (event) => {
  event.preventDefault();
  token.set($("#token").value.trim());
  start();
};
$("#own").onchange = async ({ target }) => {
  for (const file of [...target.files]) {
    if (!file.size) skipped.push(`Left out ${file.name}: it is empty.`);
    else if (uploads.length === MOST_UPLOADS) skipped.push(`Left out ${file.name}: ${MOST_UPLOADS} photos are the most.`);
    else await upload(file).then((one) => uploads.push(one), () => skipped.push(`Left out ${file.name}: it cannot be opened.`));
  }
  target.value = "";
  // The photos stand alone: among a user's hundred, a few would change nothing.
  change(uploads.length ? { user: "" } : {});
};
$("#share").onclick = async ({ target }) => {
  try {
    await navigator.clipboard.writeText(location.href);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy link"), 1500);
  } catch {
    prompt("Copy this link:", location.href); // Browsers lend the clipboard only to secure pages.
  }
};
window.onpopstate = ask;
start();
