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

// Lay a card's picture over the first of its section, aligned, and beside that show what differs.
async function compare(card) {
  const section = card.closest("section");
  const [under, over] = [section.querySelector(".lead img"), card.querySelector("img")];
  section.querySelector(".compared")?.classList.remove("compared");
  card.classList.add("compared");
  await Promise.all([under.decode(), over.decode()]);
  const { warp, places, caption } = JSON.parse(card.dataset.overlay);
  const scale = 480 / Math.max(under.naturalWidth, under.naturalHeight);
  const [width, height] = [under.naturalWidth, under.naturalHeight].map((side) => Math.round(side * scale));
  const [overlaid, difference] = [0, 1].map(() => element("canvas", { width, height }));

  function draw(canvas, opacity, blend) {
    const context = canvas.getContext("2d");
    context.reset();
    context.drawImage(under, 0, 0, width, height);
    context.save();
    context.scale(width, height);
    context.transform(...warp);
    Object.assign(context, { globalAlpha: opacity, globalCompositeOperation: blend });
    context.drawImage(over, 0, 0, 1, 1);
    context.restore();
    return context;
  }
  const slider = element("input", { type: "range", min: 0, max: 1, step: 0.05, value: 0.5, ariaLabel: "Overlay" });
  slider.addEventListener("input", () => draw(overlaid, slider.valueAsNumber, "source-over"));
  draw(overlaid, 0.5, "source-over");
  const marks = Object.assign(draw(difference, 1, "difference"), { strokeStyle: "#ff3b30", lineWidth: 3 });
  for (const [left, top, right, bottom] of places) {
    marks.strokeRect(left * width, top * height, (right - left) * width, (bottom - top) * height);
  }
  section.querySelector(".comparison").replaceChildren(
    element("div", {}, overlaid, element("label", {}, "First", slider, "Copy")),
    element("div", {}, difference, element("p", {}, caption)),
  );
}

function offerComparisons(section) {
  const cards = [...section.querySelectorAll("[data-overlay]:has(img)")];
  if (!cards.length || !section.querySelector(".lead img")) return;
  const [pair, shown] = [element("div", { className: "pair" }), section.querySelector(".cards")];
  shown.replaceWith(pair);
  pair.append(shown, element("div", { className: "comparison" }));
  for (const card of cards) {
    Object.assign(card, { tabIndex: 0, title: "Lay this over the first picture" }).classList.add("comparable");
    card.addEventListener("click", () => compare(card));
    card.addEventListener("keydown", (event) => event.key === "Enter" && compare(card));
  }
  if (shown.contains(cards[0])) compare(cards[0]);
}

function show(wanted) {
  const pages = Math.max(1, Math.ceil(matching.length / perPage));
  page = Math.min(pages, Math.max(1, Math.trunc(wanted) || 1));
  const first = (page - 1) * perPage;
  const shown = matching.slice(first, first + perPage);
  // Copies, so that the browser can let go of the pictures of a page that has been left.
  main.replaceChildren(...shown.map((section) => document.importNode(section, true)));
  main.querySelectorAll("section > .cards").forEach(fillRepeats);
  main.querySelectorAll("section").forEach(offerComparisons);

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
