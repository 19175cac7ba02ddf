"use strict";
const main = document.querySelector("main");
const nav = document.querySelector("nav");
const [filter, pageNumber] = nav.querySelectorAll("input");
const [previous, next] = nav.querySelectorAll("button");
const position = nav.querySelector("output");
const perPage = Number(main.dataset.perPage);

const parts = [main, main.querySelector("template")?.content].filter(Boolean);
const everywhere = (selector) => parts.flatMap((part) => [...part.querySelectorAll(selector)]);
const sections = everywhere("section");
// Each picture is in the file once, where it is first used. Pictures are numbered in that order.
const firstUses = everywhere("img[src]");

let matching = sections;
let page = 1;
let names;

function fillRepeats(cards) {
  for (const image of cards.querySelectorAll("img:not([src])")) {
    image.src = firstUses[image.dataset.picture].getAttribute("src");
  }
}

function show(wanted) {
  const pages = Math.max(1, Math.ceil(matching.length / perPage));
  page = Math.min(pages, Math.max(1, Math.trunc(wanted) || 1));
  const first = (page - 1) * perPage;
  const shown = matching.slice(first, first + perPage);
  // Copies, so that the browser can let go of the pictures of a page that has been left.
  main.replaceChildren(...shown.map((section) => document.importNode(section, true)));
  main.querySelectorAll("section > .cards").forEach(fillRepeats);

  const [from, to, all] = [first + 1, first + shown.length, matching.length].map((n) => n.toLocaleString("en"));
  position.value = shown.length ? `${from} to ${to} of ${all} ${position.dataset.things}` : "Nothing matches";
  document.getElementById("pager").hidden = pages === 1;
  Object.assign(pageNumber, { max: pages, value: page });
  previous.disabled = page === 1;
  next.disabled = page === pages;
}

function turnTo(wanted) {
  show(wanted);
  window.scrollTo(0, 0);
}

function namesIn(section) {
  return Array.from(section.querySelectorAll(".name"), (name) => name.textContent).join("\n");
}

// macOS keeps accents apart from their letters in file names, and keyboards do not.
const folded = (text) => text.normalize().toLowerCase();

filter.addEventListener("input", () => {
  names ??= sections.map((section) => folded(namesIn(section)));
  const wanted = folded(filter.value.trim());
  matching = sections.filter((_, at) => names[at].includes(wanted));
  turnTo(1);
});
previous.addEventListener("click", () => turnTo(page - 1));
next.addEventListener("click", () => turnTo(page + 1));
pageNumber.addEventListener("change", () => turnTo(Number(pageNumber.value)));
main.addEventListener("toggle", (event) => fillRepeats(event.target), true);

nav.hidden = sections.length < 2;
show(1);
