// The list of entries, under the name of their file or class, and its filter.

const [list, filter, menu] = ["tests", "filter", "menu"].map((id) => document.getElementById(id));
const SYMBOLS = {
  passed: "\u2713", failed: "\u2717", error: "!", finding: "\u25b2", recording: "\u25cf", accepted: "\u25b3",
  "re-recording": "\u25c6", changed: "\u2260", reworded: "\u2248", added: "+",
};
const NOUNS = ["error", "recording", "finding", "re-recording"];

// Rows are drawn a batch at a time, as they come near the view, so that a long list is as quick as a short one.
const BATCH = 50;
let listed = [];
let filteredBy = null;
const nearView = new IntersectionObserver((seen) => seen.forEach((each) => each.isIntersecting && each.target.fill()), {
  root: list,
  rootMargin: "600px",
});

function drawRow(entry, previous) {
  const [title, group] = splitName(entry);
  const symbol = el("span", `symbol ${entry.outcome}`, SYMBOLS[entry.outcome] ?? "\u2013");
  Object.assign(symbol, { role: "img", ariaLabel: entry.outcome });
  const link = Object.assign(linkTo(entry.name, "test", symbol, el("span", "name", breakable(title))), { entry });
  setCurrent(link, entry === shown);
  return [group && group !== (previous && splitName(previous)[1]) && el("h2", "file", group), link];
}

function drawBatch(start) {
  const batch = el("div", "batch");
  const entries = listed.slice(start, start + BATCH);
  batch.style.height = `${entries.length * 28}px`;
  batch.fill = () => {
    if (batch.firstChild) return;
    batch.style.height = "";
    batch.append(el("div", "", entries.map((entry, at) => drawRow(entry, listed[start + at - 1]))));
  };
  nearView.observe(batch);
  return batch;
}

// Returns the row of the entry that is shown, if the filter lets it through.
function markRow() {
  list.children[Math.floor(listed.indexOf(shown) / BATCH)]?.fill();
  const links = [...list.querySelectorAll(".test")];
  for (const link of links) if (link.entry === shown || link.tabIndex === 0) setCurrent(link, link.entry === shown);
  const current = links.find((link) => link.entry === shown);
  current?.scrollIntoView({ block: "nearest" });
  if (!current && links[0]) links[0].tabIndex = 0;
  return current;
}

const chips = [...Map.groupBy(DATA.tests, (entry) => entry.outcome)].map(([outcome, { length }]) => {
  const words = NOUNS.includes(outcome) ? count(length, outcome) : `${length.toLocaleString("en")} ${outcome}`;
  const toggle = () => changeAddress({ only: readAddress().only === outcome ? "" : outcome });
  return Object.assign(button(`chip ${outcome}`, toggle, words), { value: outcome });
});

function toolNames(items = [], names = new Set()) {
  for (const item of items) toolNames(item.items, item.kind === "tool" ? names.add(whole(item.title)) : names);
  return names;
}

function applyFilter(text = "", only = "") {
  if (filteredBy === `${only} ${text}`) return;
  filteredBy = `${only} ${text}`;
  if (filter.value !== text) filter.value = text;
  for (const chip of chips) chip.setAttribute("aria-pressed", chip.value === only);
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const searched = (entry) =>
    (entry.searched ??= [entry.name, ...splitName(entry), ...toolNames(entry.run?.items)].join("\n").toLowerCase());
  listed = DATA.tests.filter((entry) => (!only || entry.outcome === only) && words.every((word) => searched(entry).includes(word)));
  nearView.disconnect();
  list.replaceChildren(...Array.from({ length: Math.ceil(listed.length / BATCH) }, (_, at) => drawBatch(at * BATCH)));
  list.scrollTop = 0;
  if (listed.length) list.firstChild.fill();
  else if (DATA.tests.length) list.append(el("p", "note", "No test fits this filter."));
}

// In a narrow window the list covers the page. Returns whether that has changed.
function showList(isShown) {
  const was = menu.ariaExpanded === "true";
  menu.ariaExpanded = isShown && menu.checkVisibility();
  main.inert = menu.ariaExpanded === "true";
  return was !== main.inert;
}

list.addEventListener("keydown", (event) => {
  const to = { ArrowDown: neighbour(1), ArrowUp: neighbour(-1), Home: listed[0], End: listed.at(-1) }[event.key];
  if (!to) return;
  event.preventDefault();
  goTo(to);
});
document.getElementById("outcomes").append(...chips);
document.getElementById("note").textContent = DATA.note;
menu.textContent = `List of ${DATA.tests.length.toLocaleString("en")}`;
menu.onclick = () => showList(!main.inert) && markRow();
filter.oninput = () => changeAddress({ filter: filter.value });
addEventListener("resize", () => showList(main.inert));
