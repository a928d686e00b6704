// Builds the photos' cards. Whatever comes from the server is added as text, never as HTML.

import { sized } from "./api.js";

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function picture({ photo, url }, width) {
  const image = element("img", { className: "picture", alt: photo, title: photo, loading: "lazy", src: sized(url, width) });
  image.onerror = () => image.replaceWith(element("span", { className: "picture", title: photo }, photo));
  return image;
}

function credited(credit) {
  if (!credit) return null;
  const link = (href, text) => (href ? element("a", { href, target: "_blank" }, text) : text);
  const licence = credit.licence ? [", ", link(credit.licence_url, credit.licence_name)] : [];
  return element("div", { className: "credit" }, "by ", link(credit.source, credit.author), ...licence);
}

export function cornerButton(sign, label, onclick, pressed = null) {
  return element("button", { className: "corner", type: "button", title: label, ariaLabel: label, ariaPressed: pressed, onclick }, sign);
}

export function ownCard(shown, caption, button) {
  return element("figure", {}, picture(shown, 200), button, element("figcaption", {}, element("p", {}, caption), credited(shown.credit)));
}

// `reason` is the photo that the pick resembles, with words for whose it is.
export function pickCard(pick, rank, reason, button) {
  const because = reason && element("div", { className: "reason" }, picture(reason, 200), element("div", {}, reason.words, credited(reason.credit)));
  const caption = element("figcaption", {}, credited(pick.credit), because, element("p", { className: "why" }, pick.why));
  return element("figure", {}, picture(pick, 400), element("span", { className: "rank" }, String(rank)), button, caption);
}
