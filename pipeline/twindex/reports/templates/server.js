// The address holds the search: one of key, text, picture and seed, and also where and k. Each action changes
// the address, and `show` draws whatever that says. Only a picture from the device is kept beside it.
const $ = (id) => document.getElementById(id);
const [main, nav, grid] = ["main", "nav", ".cards"].map((selector) => document.querySelector(selector));
const PAGE_SIZE = 48;
const QUERY_NAMES = ["key", "text", "picture", "seed"];
const KEPT_UPLOADS = 20;
const VALUE_HINTS = [[/int|float/, "A number"], [/bool/, "true or false"], [/date|time/, "A date, such as 2024-05-31"]];
const TOKEN = "twindex token";
const UPLOAD_REFUSED = /^cannot use the query image 0/;
// What `twindex.wording.visible` escapes: control codes, and marks that reorder text.
const UNSAFE = /[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

let info; // of the version that answered last
let pending = new AbortController(); // ends the requests for what was shown before
const uploads = new Map(); // the last few, by the id that their entries in the history have
const seenValues = new Map(); // by column, to suggest in a filter

const address = () => new URLSearchParams(location.search);
const links = () => [...grid.querySelectorAll("a")];
const visible = (value) =>
  String(value).replace(UNSAFE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
// A long key breaks after a slash.
const named = (value) =>
  element("bdi", { className: "name" }, ...visible(value).split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]).slice(0, -1));
const button = (content, onclick, properties) => element("button", { onclick, ...properties }, content);
const chooseButton = () => button("Choose a picture", () => $("file").click(), { className: "primary" });
const columnTypes = () => ({ label: "string", ...info.columns, key: "string" });
const things = () => (info.descriptor ? "pictures" : "items");

// In a condition, a value needs quotes if it would be trimmed, or read as null or as part of the operator.
const literal = (value) => (/^(null$|[\s'"])|\s$|[=<>!]/i.test(value) ? `"${value}"` : value);
// An id of 64 bits would be rounded as a number.
const keepingDigits = (name, value, context) =>
  name !== "distance" && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? (context?.source ?? value) : value;

function distanceText(distance) {
  const size = Math.abs(distance);
  if (Number.isInteger(distance) && size < 1e7) return String(distance);
  if (info.metric === "cosine" && size < 1e-28) return "0"; // rounding
  return size >= 1e-3 && size < 1e7 ? distance.toFixed(4) : distance.toExponential(2);
}

// The token goes in a header and not in a cookie, which a browser would send to the host's other ports too.
async function ask(path, parameters, options) {
  const token = localStorage.getItem(TOKEN);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...options?.headers };
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, {
    signal: pending.signal, ...options, headers,
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

// ---- Changing the search

function withQuery(query) {
  return new URLSearchParams([...Object.entries(query), ...address().getAll("where").map((each) => ["where", each])]);
}

// For Back, Forward and a reload. While a search is loading, the screen still shows the one before it.
function rememberPlace() {
  const focused = links().indexOf(document.activeElement);
  if (main.ariaBusy !== "true") history.replaceState({ ...history.state, scrollY, focused }, "");
}

function go(parameters, upload) {
  rememberPlace();
  const isShown = `${parameters}` === `${address()}` && upload === history.state?.upload;
  history[isShown ? "replaceState" : "pushState"]({ upload }, "", `./${parameters.size ? "?" : ""}${parameters}`);
  show();
}

function filterBy(conditions) {
  const parameters = address();
  for (const name of ["where", "k"]) parameters.delete(name);
  for (const condition of new Set(conditions)) parameters.append("where", condition);
  go(parameters, history.state?.upload);
}

const addCondition = (condition) => filterBy([...address().getAll("where"), condition]);

function searchByPicture(file) {
  if (!file || nav.hidden) return;
  const upload = Math.random();
  uploads.set(upload, file);
  if (uploads.size > KEPT_UPLOADS) uploads.delete(uploads.keys().next().value);
  go(withQuery({ picture: file.name || "picture" }), upload);
}

// ---- Cards

function picture(url) {
  const image = element("img", { alt: "", src: url });
  image.onerror = () => image.replaceWith(element("div", { className: "blank" }, "No preview"));
  pending.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return image;
}

const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearScreen.unobserve(target);
    ask("thumbnail", { key: target.key })
      .then(async (response) => target.replaceWith(picture(URL.createObjectURL(await response.blob()))))
      .catch((error) => error.name === "AbortError" || target.append(error.status ? error.message : "Not loaded"));
  }
}, { rootMargin: "400px" });

function thumbnail(key) {
  if (!info.descriptor) return "";
  const blank = element("div", { className: "blank", key });
  nearScreen.observe(blank);
  return blank;
}

function card({ key, distance, label, ...metadata }, rank) {
  const fields = Object.entries(metadata).filter(([, value]) => value !== null);
  for (const [column, value] of [...fields, ...(label ? [["label", label]] : [])]) {
    seenValues.set(column, (seenValues.get(column) ?? new Set()).add(String(value)));
  }
  const link = element("a", { href: `?${withQuery({ key })}`, title: "Find more like this" });
  link.setAttribute("aria-label", `More like ${visible(key)}`);
  link.append(thumbnail(key) || named(key));
  const marks = element("p");
  if (typeof distance === "number") {
    marks.append(element("b", {}, rank + 1), element("span", { className: "distance", title: "Distance: smaller is more alike" }, distanceText(distance)));
  }
  if (label) marks.append(button(named(label), () => addCondition(`label=${literal(label)}`), { title: "Only this label" }));
  const text = fields.map(([column, value]) => visible(`${column}: ${value}`)).join("\n");
  const details = element("bdi", { className: "name quiet fields", title: text }, text);
  return element("figure", {}, link, element("figcaption", {}, marks, info.descriptor ? named(key) : "", details));
}

function queryCard(parameters, file) {
  const [key, name] = [parameters.get("key"), parameters.get("key") ?? parameters.get("picture")];
  if (name === null) return "";
  const caption = element("figcaption", {}, element("p", {}, element("b", {}, "Query")), named(name));
  return element("figure", { className: "lead" }, key === null ? picture(URL.createObjectURL(file)) : thumbnail(key), caption);
}

// ---- Drawing the search that the address holds

function showInfo() {
  const name = visible(info.name);
  $("home").textContent = name;
  $("about").textContent = `${info.items.toLocaleString("en")} ${things()} · version ${info.version}`;
  $("query").placeholder = $("query").ariaLabel = info.text ? "Describe a picture" : "Find by name";
  $("choose").hidden = !info.descriptor;
  $("forget").hidden = !localStorage.getItem(TOKEN);
  document.body.classList.toggle("without-pictures", !info.descriptor);
  nav.hidden = false;
}

function showControls(parameters) {
  const conditions = parameters.getAll("where");
  $("query").value = parameters.get(info.text ? "text" : "key") ?? "";
  $("conditions").replaceChildren(...conditions.map((condition) => {
    const others = conditions.filter((each) => each !== condition);
    return button(named(condition), () => filterBy(others), { ariaLabel: `Remove the filter ${visible(condition)}` });
  }));
}

function showHeading(parts, hint = "") {
  $("heading").replaceChildren(...parts);
  $("hint").textContent = hint;
  document.title = `${$("heading").textContent} · ${$("home").textContent}`;
}

function showNotice(heading, advice, ...actions) {
  showHeading([heading]);
  grid.replaceChildren();
  $("more").hidden = true;
  if (address().has("where")) actions.push(button("Remove the filters", () => filterBy([])));
  if (info && location.search) actions.push(button("Start over", () => go(new URLSearchParams())));
  $("notice").replaceChildren(element("p", {}, advice), ...actions);
  $("notice").hidden = false;
}

function showResults(parameters, file, { results, byPart }, k) {
  if (!results.length) {
    return showNotice("Nothing found", parameters.has("where") ? "Nothing passes these filters." : "There is nothing else in this collection.");
  }
  const hint = `Select any result for more like it.${info.descriptor ? " Or drop or paste a picture of your own." : ""}`;
  if (byPart) showHeading(["Names with “", named(parameters.get("key")), "”"], hint);
  else if (parameters.has("key")) showHeading(["More like ", named(parameters.get("key"))], hint);
  else if (parameters.has("text")) showHeading(["Pictures of “", named(parameters.get("text")), "”"], hint);
  else if (file) showHeading(["More like your picture"], hint);
  else showHeading([`A sample of the ${things()}`], hint);
  grid.replaceChildren(byPart ? "" : queryCard(parameters, file), ...results.map(card));
  $("notice").hidden = true;
  $("more").hidden = results.length < k || k >= Number($("more").dataset.most);
}

function showFailure(error) {
  if (error.status === 401) {
    $("wrong-token").hidden = !localStorage.getItem(TOKEN);
    localStorage.removeItem(TOKEN);
    info = undefined;
    for (const part of [nav, main, $("new-condition"), $("conditions"), $("forget")]) part.hidden = true;
    $("locked").hidden = false;
    return $("token").focus();
  }
  let reason = error.status ? visible(error.message) : "the server cannot be reached; check that it is running";
  const actions = error.status < 500 ? [] : [button("Try again", () => show(), { className: "primary" })];
  if (error.status === 413 || UPLOAD_REFUSED.test(reason)) {
    reason = reason.replace(UPLOAD_REFUSED, () => `cannot use “${visible(address().get("picture"))}”`);
    actions.push(chooseButton());
  }
  showNotice("That did not work", `${reason[0].toUpperCase()}${reason.slice(1)}${/[.?]$/.test(reason) ? "" : "."}`, ...actions);
}

async function search(parameters, file, k) {
  const name = QUERY_NAMES.find((each) => parameters.has(each));
  const wanted = [["k", k], ["column", "*"], ...parameters.getAll("where").map((each) => ["where", each])];
  if (name && name !== "picture") wanted.push([name, parameters.get(name)]);
  const upload = name === "picture" && { method: "POST", body: file, headers: { "Content-Type": "application/octet-stream" } };
  const response = await ask(!name || name === "seed" ? "sample" : "search", wanted, upload);
  return JSON.parse(await response.text(), keepingDigits)[0];
}

// What someone types is seldom a whole key. If no key holds it either, the `error` suggests some.
async function searchByPartOfKey(parameters, k, error) {
  const conditions = parameters.getAll("where");
  // A second `key=` would widen the first.
  if (error.status !== 404 || !parameters.has("key") || conditions.some((each) => /^key\s*=/.test(each))) throw error;
  const inEitherCase = parameters.get("key").trim().replace(/[a-z[]/gi, (each) => `[${each.toLowerCase()}${each.toUpperCase()}]`);
  const filters = [...conditions, `key=*${inEitherCase}*`].map((each) => ["where", each]);
  const answer = await search(new URLSearchParams(filters), undefined, k).catch(() => {}); // as for too long a name
  if (!answer?.results.length) throw error;
  return { ...answer, byPart: true };
}

async function loadInfo() {
  info = await (await ask("info")).json();
  showInfo();
}

// `focused` is the number of the link that should get the keyboard's focus.
async function show(focused) {
  pending.abort();
  const own = (pending = new AbortController());
  const [parameters, file] = [address(), uploads.get(history.state?.upload)];
  const k = parameters.get("k") ?? PAGE_SIZE;
  if (document.activeElement.closest("main, #conditions")) focused ??= Math.max(0, history.state?.focused ?? 0);
  nearScreen.disconnect();
  main.hidden = $("conditions").hidden = false;
  $("locked").hidden = true;
  main.ariaBusy = true;
  showHeading(["Searching…"], $("hint").textContent);
  try {
    if (!info) await loadInfo();
    showControls(parameters);
    if (parameters.has("picture") && !file) {
      showNotice("The picture is not in this link", "A link cannot hold a picture from a device. Drop, paste or choose it again.", chooseButton());
    } else {
      const answer = await search(parameters, file, k).catch((error) => searchByPartOfKey(parameters, k, error));
      if (answer.version !== info.version) await loadInfo();
      showResults(parameters, file, answer, k);
      scrollTo(0, history.state?.scrollY ?? 0);
      links()[focused]?.focus({ preventScroll: true });
    }
  } catch (error) {
    if (!own.signal.aborted) showFailure(error);
  }
  if (!own.signal.aborted) main.ariaBusy = false;
}

// ---- Actions

function onSubmit(id, act) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("search", () => go(withQuery({ [info.text ? "text" : "key"]: $("query").value })));
onSubmit("unlock", () => {
  localStorage.setItem(TOKEN, $("token").value.trim());
  $("token").value = "";
  show();
});
onSubmit("new-condition", () => {
  addCondition($("column").value + $("operator").value + $("value").value);
  $("value").value = "";
  toggleFilterForm(false);
});

function suggestValues() {
  const column = $("column").value;
  const hint = VALUE_HINTS.find(([types]) => types.test(columnTypes()[column]))?.[1] ?? "A value";
  $("value").placeholder = column === "key" ? "A pattern, such as cats/*" : hint;
  $("seen").replaceChildren(...[...(seenValues.get(column) ?? [])].sort().slice(0, 200).map((each) => new Option("", each)));
}

function offerColumns() {
  const columns = Object.keys(columnTypes());
  const chosen = $("column").value || (columns.find((each) => seenValues.has(each)) ?? "key");
  const title = (column) => (column === "key" ? "name (key)" : visible(column));
  $("column").replaceChildren(...columns.map((each) => new Option(title(each), each, false, each === chosen)));
  suggestValues();
}

function toggleFilterForm(open) {
  $("new-condition").hidden = !open;
  $("filter").ariaExpanded = open;
  if (open) offerColumns();
  $(open ? "column" : "filter").focus();
}

$("filter").onclick = () => toggleFilterForm($("new-condition").hidden);
$("column").onchange = suggestValues;
$("shuffle").onclick = () => go(withQuery({ seed: 1 + Math.floor(Math.random() * 1e6) }));
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  searchByPicture($("file").files[0]);
  $("file").value = "";
};
$("forget").onclick = () => {
  localStorage.removeItem(TOKEN);
  location.reload();
};
$("more").onclick = () => {
  const [parameters, shown] = [address(), links().length];
  parameters.set("k", Math.min(shown + PAGE_SIZE, $("more").dataset.most));
  history.replaceState({ ...history.state, scrollY }, "", `?${parameters}`);
  show(shown);
};

addEventListener("popstate", () => show());
addEventListener("scrollend", rememberPlace);
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(new URLSearchParams(link.search));
});
addEventListener("paste", (event) => searchByPicture(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("drop").hidden = !info?.descriptor;
});
addEventListener("dragleave", () => ($("drop").hidden = true));
addEventListener("drop", (event) => {
  $("drop").hidden = true;
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  searchByPicture(event.dataTransfer.files[0]);
});
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const at = links().indexOf(event.target);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (step && at >= 0) links()[at + step]?.focus();
  else if (event.key === "/" && !event.target.matches("input")) $("query").select();
  else if (event.key === "Escape" && !$("new-condition").hidden) toggleFilterForm(false);
  else return;
  event.preventDefault();
});

history.scrollRestoration = "manual";
show();
