// The editors' page. The next pair is loaded while this one is looked at, so that a choice never waits.

import { get, post } from "./api.js";
import { $, copy, count, credited, picture } from "./elements.js";
import { complain, say, start, tryAgain } from "./shell.js";

const SIDES = ["left", "right"];
const MAX_SKIPPED = 200;
const MAX_BROKEN = 10;
const PATIENCE = 15_000;
const DOUBLE_TAP = 400;
let skipped = JSON.parse(sessionStorage.getItem("skipped") ?? "[]");
let steps = []; // This visit's choices and skips, for Undo.
let broken = []; // Pairs whose pictures failed. They are left out until the editor tries again.
let queue = []; // The pair on the screen, and those behind it.
let work = Promise.resolve();
let lastTap = -Infinity;

const idsOf = (pair) => SIDES.map((side) => pair[side].photo);

// One call at a time, so that the server has each choice before it picks the next pair.
function inTurn(step) {
  const done = work.then(step);
  work = done.catch(() => {});
  return done;
}

async function refill() {
  for (let failures = 0; queue.length < 2 && failures < MAX_BROKEN; ) {
    const unsaved = steps.filter(({ isSaving }) => isSaving).map(({ pair }) => pair);
    const { pair, ...progress } = await post("review/pair", { skip: [...skipped, ...[...queue, ...unsaved, ...broken].map(idsOf)] });
    showProgress(progress);
    if (!pair) break;
    pair.pictures = SIDES.map((side) => picture(pair[side], 640, { alt: pair[side].caption || `The ${side} photo`, loading: "eager" }));
    if (!(await haveLoaded(pair.pictures))) {
      broken = [...broken, pair].slice(-MAX_SKIPPED);
      failures += 1;
    } else if (queue.push(pair) === 1) showPair();
  }
  $("#done").hidden = queue.length + broken.length > 0;
  if (!queue.length && broken.length) {
    say("The photos cannot be loaded. If their files have moved, start the server with --photos.", tryAgain(retryBroken));
  }
}

function retryBroken() {
  broken = [];
  carryOn();
}

function haveLoaded(images) {
  const tooLate = new Promise((resolve) => setTimeout(resolve, PATIENCE, false));
  return Promise.race([Promise.all(images.map((image) => image.decode())), tooLate]).catch(() => false);
}

function setSkipped(pair, isSkipped) {
  const others = skipped.filter((ids) => `${ids}` !== `${idsOf(pair)}`);
  skipped = (isSkipped ? [...others, idsOf(pair)] : others).slice(-MAX_SKIPPED);
  sessionStorage.setItem("skipped", JSON.stringify(skipped));
}

function bringBack(pair) {
  queue = [pair, ...queue.filter((other) => other !== pair)];
  showPair();
}

function showPair() {
  const [pair] = queue;
  $("#asked").textContent = pair ? `Which is the better cover for ${pair.item_name}?` : "";
  $("#pair").classList.toggle("empty", !pair);
  SIDES.forEach((side, n) => {
    $(`#${side}`).replaceChildren(pair?.pictures[n] ?? "");
    $(`#${side} + figcaption`).replaceChildren(credited(pair?.[side].credit) ?? "");
  });
  $("#undo").disabled = !steps.length;
  if (pair) $("#done").hidden = true;
}

function showProgress({ choices, agreed, command }) {
  $("progress").value = choices % 100 || (choices && 100);
  $("#count").textContent = `${count(choices, "choice")} saved.`;
  $("#agreed").textContent = choices ? `The model agreed with ${agreed.toLocaleString("en")} (${Math.round((100 * agreed) / choices)}%).` : "";
  $("#command").textContent = command;
}

const carryOn = () => inTurn(refill).catch((error) => complain(error, carryOn));

function choose(side) {
  const pair = queue.shift();
  if (!pair) return;
  const [winner, loser] = side === "left" ? idsOf(pair) : idsOf(pair).reverse();
  // With its id, a choice that is sent twice counts once.
  pair.id ??= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  const step = { pair, isSaving: true };
  steps.push(step);
  say();
  showPair();
  inTurn(async () => {
    showProgress(await post("review/choose", { id: pair.id, winner, loser }));
    step.isSaving = false;
  }).then(carryOn, (error) => {
    steps = steps.filter((other) => other !== step);
    if (error.status === 404) return (say(error.message), carryOn());
    bringBack(pair);
    return error.status === 401 ? complain(error) : say("That choice was not saved, so its pair is back.", error.status ? error.message : "The server does not answer.");
  });
}

function skip() {
  const pair = queue.shift();
  if (!pair) return;
  steps.push({ pair, isSkip: true });
  setSkipped(pair, true);
  say();
  showPair();
  carryOn();
}

// The step is fixed when the editor asks, so that trying again can undo no other.
function undo(step = steps.at(-1)) {
  if (!steps.includes(step)) return;
  steps = steps.filter((other) => other !== step);
  say();
  inTurn(async () => {
    if (step.isSkip) setSkipped(step.pair, false);
    else showProgress(await post("review/undo", { id: step.pair.id }));
    bringBack(step.pair);
  }).catch((error) => {
    steps.push(step);
    showPair();
    complain(error, () => undo(step));
  });
}

// This also runs when the model changes. A pair stays under the editor's finger unless one of its photos was hidden.
start(() =>
  inTurn(async () => {
    const { photos } = await get("photos", { photo: queue.flatMap(idsOf) });
    const isShown = (id) => photos.some(({ photo }) => photo === id);
    [queue, broken] = [queue.filter((pair) => idsOf(pair).every(isShown)), []];
    showPair();
    say();
    await refill();
  }),
);

// The second click of a double click would fall on the next pair. Not every phone counts taps.
const once = (act) => (event) => {
  const isRepeat = event.detail > 1 || (event.pointerType === "touch" && event.timeStamp - lastTap < DOUBLE_TAP);
  lastTap = event.timeStamp;
  if (!isRepeat) act();
};

for (const side of SIDES) $(`#${side}`).onclick = once(() => choose(side));
$("#skip").onclick = once(skip);
$("#undo").onclick = once(undo);
$("#copy").onclick = ({ target }) => copy($("#command").textContent, target);
addEventListener("keydown", (event) => {
  const act = { ArrowLeft: () => choose("left"), ArrowRight: () => choose("right"), ArrowDown: skip, Backspace: undo }[event.key];
  if (!act || $("#content").hidden || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (!event.repeat) act(); // A key that is held down is one choice.
});
addEventListener("beforeunload", (event) => steps.some(({ isSaving }) => isSaving) && event.preventDefault());
