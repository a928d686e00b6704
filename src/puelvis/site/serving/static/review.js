// The editors' page. The next pair is loaded while this one is looked at, so that a choice never waits.

import { post } from "./api.js";
import { $, copy, count, credited, picture } from "./elements.js";
import { complain, say, start } from "./shell.js";

const SIDES = ["left", "right"];
const MAX_SKIPPED = 200;
const MAX_BROKEN = 10;
const PATIENCE = 15_000;
const skipped = JSON.parse(sessionStorage.getItem("skipped") ?? "[]");
const chosen = []; // This visit's choices, for Undo.
let queue = []; // The pair on the screen, and those behind it.
let work = Promise.resolve();

const idsOf = (pair) => SIDES.map((side) => pair[side].photo);

// One call at a time, so that the server has each choice before it picks the next pair.
function inTurn(step) {
  const done = work.then(step);
  work = done.catch(() => {});
  return done;
}

async function refill() {
  for (let broken = 0; queue.length < 2; ) {
    const unsaved = chosen.filter(({ isSaved }) => !isSaved).map(({ pair }) => pair);
    const { pair, ...progress } = await post("review/pair", { skip: [...skipped, ...[...queue, ...unsaved].map(idsOf)] });
    showProgress(progress);
    if (!pair) break;
    pair.pictures = SIDES.map((side) => picture(pair[side], 640, { alt: `The ${side} photo`, loading: "eager", onerror() {} }));
    if (await haveLoaded(pair.pictures)) {
      if (queue.push(pair) === 1) showPair();
      continue;
    }
    passOver(pair);
    if ((broken += 1) === MAX_BROKEN) return say("The photos cannot be loaded. If their files have moved, start the server with --photos.");
  }
  $("#done").hidden = queue.length > 0;
}

function haveLoaded(images) {
  const tooLate = new Promise((resolve) => setTimeout(resolve, PATIENCE, false));
  return Promise.race([Promise.all(images.map((image) => image.decode())), tooLate]).catch(() => false);
}

function passOver(pair) {
  skipped.push(idsOf(pair));
  skipped.splice(0, skipped.length - MAX_SKIPPED);
  sessionStorage.setItem("skipped", JSON.stringify(skipped));
}

function showPair() {
  const [pair] = queue;
  $("#asked").textContent = pair ? `Which is the better cover for ${pair.item}?` : "";
  $("#pair").classList.toggle("empty", !pair);
  SIDES.forEach((side, n) => {
    $(`#${side}`).replaceChildren(pair?.pictures[n] ?? "");
    $(`#${side} + figcaption`).replaceChildren(credited(pair?.[side].credit) ?? "");
  });
  $("#undo").disabled = !chosen.length;
  if (pair) $("#done").hidden = true;
}

function showProgress({ choices, agreed, command }) {
  $("progress").value = choices % 100 || (choices && 100);
  $("#count").textContent = `${count(choices, "choice")} saved.`;
  $("#agreed").textContent = choices ? `The model agreed with ${agreed.toLocaleString("en")} (${Math.round((100 * agreed) / choices)}%).` : "";
  $("#command").textContent = command;
}

const carryOn = () => inTurn(refill).catch((error) => complain(error, () => (say(), carryOn())));

function choose(side) {
  const pair = queue.shift();
  if (!pair) return;
  const [winner, loser] = side === "left" ? idsOf(pair) : idsOf(pair).reverse();
  // With its id, a choice that is sent twice counts once.
  pair.id ??= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  const choice = { pair, isSaved: false };
  chosen.push(choice);
  say();
  showPair();
  inTurn(async () => {
    showProgress(await post("review/choose", { id: pair.id, winner, loser }));
    choice.isSaved = true;
  }).then(carryOn, (error) => {
    chosen.splice(chosen.indexOf(choice), 1);
    if (error.status === 404) return (say(error.message), carryOn());
    queue.unshift(pair);
    showPair();
    return error.status === 401 ? complain(error) : say("That choice was not saved, so its pair is back.", error.status ? error.message : "The server does not answer.");
  });
}

function skip() {
  if (!queue.length) return;
  passOver(queue.shift());
  showPair();
  carryOn();
}

function undo() {
  inTurn(async () => {
    const choice = chosen.findLast(({ isSaved }) => isSaved);
    if (!choice) return;
    showProgress(await post("review/undo", { id: choice.pair.id }));
    chosen.splice(chosen.indexOf(choice), 1);
    queue.unshift(choice.pair);
    showPair();
  }).catch((error) => complain(error, undo));
}

// This also runs when the model changes, which may have hidden a photo that waits here.
start(() =>
  inTurn(async () => {
    queue = [];
    showPair();
    say();
    await refill();
  }),
);

for (const side of SIDES) $(`#${side}`).onclick = () => choose(side);
$("#skip").onclick = skip;
$("#undo").onclick = undo;
$("#copy").onclick = ({ target }) => copy($("#command").textContent, target);
addEventListener("keydown", (event) => {
  const act = { ArrowLeft: () => choose("left"), ArrowRight: () => choose("right"), ArrowDown: skip, Backspace: undo }[event.key];
  if (!act || $("#content").hidden || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (!event.repeat) act(); // A key that is held down is one choice.
});
addEventListener("beforeunload", (event) => chosen.some(({ isSaved }) => !isSaved) && event.preventDefault());
