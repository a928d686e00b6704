// What all pages share: messages, the token, and a question that lives in the URL, so that Back, a reload
// and a shared link all bring it back.

import { Refusal, find, get, nameOf, parameters, token } from "./api.js";
import { $, button, element } from "./elements.js";

export const NO_PICK = {
  "unknown item": "This item has left the model.",
  "no photos by others": "Nobody else has a photo of this item.",
  "nothing left to show": "The site hides every photo of this item.",
};
const WATCH_EVERY = 4000;

export const inUrl = () => new URLSearchParams(location.search);

// Changes some of the question. It starts from the URL as it is now, so that a quick second click loses nothing.
export function changeUrl(values, how = "pushState") {
  const query = inUrl();
  for (const name of Object.keys(values)) query.delete(name);
  for (const [name, value] of parameters(values)) query.append(name, value);
  query.sort();
  if (`${query}` !== `${inUrl()}`) history[how](null, "", query.size ? `?${query}` : location.pathname);
}

// Who is looking, and what they saved, goes along to every other page.
export const visitorInUrl = () => ({ user: inUrl().get("user"), history: inUrl().getAll("history") });

export function toggled(name, value) {
  const listed = inUrl().getAll(name);
  return { [name]: listed.includes(value) ? listed.filter((one) => one !== value) : [...listed, value] };
}

// Reads a number from the URL. One that makes no sense is left out, with a note in the words of its field.
export function numberInUrl(input, notes) {
  const text = inUrl().get(input.name);
  if (text === null) return undefined;
  const [value, least, most] = [text, input.min, input.max].map(Number.parseFloat);
  if (value >= least && value <= most && (input.type === "range" || Number.isInteger(value))) return value;
  notes.push(`“${input.ariaLabel}” goes from ${least} to ${most.toLocaleString("en")}, so “${text}” was not used.`);
  changeUrl({ [input.name]: "" }, "replaceState");
  return undefined;
}

// A field is set only when its part of the question has changed, so that a redraw wipes no half-typed text.
export function fill(input, value) {
  if (input.dataset.filled !== `${value}`) input.value = input.dataset.filled = value;
}

export function showSlider(input, value = null) {
  if (value !== null) fill(input, value);
  $(`output[for=${input.id}]`).value = Number(input.value).toFixed(2);
}

export function say(...parts) {
  const said = parts.filter(Boolean).flatMap((part) => [part, " "]);
  const dismiss = button("×", () => say(), { className: "dismiss", ariaLabel: "Close this message" });
  $("#status").replaceChildren(...(said.length ? [element("div", {}, ...said), dismiss] : []));
}

// Returns words and buttons for an id that the model lacks: those spelt like it, or else the largest.
export async function didYouMean(kind, name, choose) {
  const near = (await find(kind, { q: name, limit: 5 })).found;
  const offered = near.length ? near : (await find(kind, { limit: 5 })).found;
  const buttons = offered.map((one) => button(nameOf(one), () => choose(one.id)));
  return [`There is no ${kind} “${name}”.`, near.length ? "Did you mean" : "Try", ...buttons];
}

export const tryAgain = (retry) => button("Try again", () => (say(), retry()));

export function complain(error, retry) {
  if (error.status === 401) {
    $("#unlock").hidden = false;
    $("#content").hidden = true;
    $("#token").select();
    $("#token").focus();
    return say(token.get() && "That token is wrong.");
  }
  if (error instanceof Refusal && error.message) return say(error.message, error.status >= 500 && tryAgain(retry));
  return say("The server does not answer.", tryAgain(retry));
}

// Runs a page. `show(signal, health)` asks the question in the URL and draws its answer.
// Returns the function that changes some of the question, and shows it again.
export function start(show) {
  let asking = new AbortController();
  let health = null;
  let scrolled = history.state?.scrollY; // The page is empty when it loads, too early for the browser to go back to its place.

  async function ask() {
    asking.abort(); // A late answer must not appear under a newer question.
    const { signal } = (asking = new AbortController());
    $("#content").ariaBusy = true;
    for (const link of document.querySelectorAll("header a")) link.search = parameters(visitorInUrl());
    try {
      health = await get("health", {}, signal);
      $("#synthetic").hidden = !health.synthetic;
      await show(signal, health);
      signal.throwIfAborted();
      $("#unlock").hidden = true;
      $("#content").hidden = false;
      $("#content").classList.remove("failed");
      if (scrolled) scrollTo(0, scrolled);
      scrolled = 0;
      $("#answered").textContent = `Answered by ${health.version ?? health.model}, generation ${health.generation}.`;
    } catch (error) {
      if (signal.aborted) return;
      $("#content").hidden = false;
      $("#content").classList.add("failed");
      complain(error, ask);
    }
    $("#content").ariaBusy = false;
  }

  // A takedown must leave a page that is already open, too.
  setInterval(async () => {
    if (document.hidden || !health || !$("#unlock").hidden) return;
    const now = await get("health").catch(() => health);
    if (now.generation !== health.generation) ask();
  }, WATCH_EVERY);
  $("#unlock").onsubmit = (event) => {
    event.preventDefault();
    token.set($("#token").value.trim());
    ask();
  };
  addEventListener("popstate", ask);
  addEventListener("click", ({ target }) => target.closest("a") && history.replaceState({ scrollY }, ""));
  queueMicrotask(ask);
  return (values = {}) => {
    changeUrl(values);
    return ask();
  };
}
