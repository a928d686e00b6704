// An impression is a cover that was seen. The page is drawn from a preview, which is not logged. When covers
// come into view, the same batch is asked again with `log` set on just their pairs.

import { post } from "./api.js";

const covers = new Map(); // By the element that holds the picture: {place, photo, isInView, impression}.
let batch = null;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, intersectionRatio } of entries) {
      if (covers.has(target)) covers.get(target).isInView = intersectionRatio >= 0.5;
    }
    logSeen();
  },
  { threshold: 0.5 },
);

// `shown` lists {holder, photo} in the order of the batch's pairs. A cover that stays is not seen anew.
export function watchCovers(asked, shown) {
  const before = new Map(covers);
  batch = asked;
  covers.clear();
  observer.disconnect();
  shown.forEach(({ holder, photo }, place) => {
    const kept = before.get(holder);
    if (!photo) return;
    covers.set(holder, Object.assign(kept?.photo === photo ? kept : { photo }, { place, isInView: false }));
    observer.observe(holder);
  });
}

function logSeen() {
  const hasLoaded = (holder) => holder.querySelector("img")?.naturalWidth;
  if (!document.hidden) log([...covers].filter(([holder, cover]) => cover.isInView && hasLoaded(holder)).map(([, cover]) => cover));
}

function log(seen) {
  const fresh = seen.filter(({ impression }) => !impression);
  if (!fresh.length) return;
  const pairs = batch.pairs.map((pair, place) => ({ ...pair, log: fresh.some((cover) => cover.place === place) }));
  const answer = post("explain/batch", { ...batch, pairs }).catch(() => null);
  for (const cover of fresh) {
    const { place, photo } = cover;
    // The model may have changed in between, and then a click belongs to no impression.
    cover.impression = answer.then((found) => found?.results[place].photos[0]?.photo === photo && found.results[place].impression);
  }
}

// A cover that is clicked was seen, however little of it was in view.
export async function reportClick(holder) {
  const cover = covers.get(holder);
  if (cover) log([cover]);
  const impression = await cover?.impression;
  // A beacon is sent even while the click leaves the page.
  if (impression) navigator.sendBeacon("events", JSON.stringify({ impression, event: "click" }));
}

let waiting;
const logSeenSoon = () => (clearTimeout(waiting), (waiting = setTimeout(logSeen, 100))); // Pictures arrive in bursts.
document.addEventListener("load", logSeenSoon, true);
document.addEventListener("visibilitychange", logSeen);
