// The list of entries, under the name of their file or class, and its filter.

const [list, filter, menu] = ["tests", "filter", "menu"].map((id) => document.getElementById(id));
const SYMBOLS = {
  passed: "\u2713", failed: "\u2717", error: "!", finding: "\u25b2", recording: "\u25cf", exploration: "\u25c6",
  "re-recording": "\u25c6", changed: "\u2260", reworded: "\u2248", added: "+",
};
const NOUNS = ["error", "recording", "finding", "exploration", "re-recording"];

const groups = [];
const rows = new Map();
for (const entry of DATA.tests) {
  const [title, group] = splitName(entry);
  const symbol = el("span", `symbol ${entry.outcome}`, SYMBOLS[entry.outcome] ?? "\u2013");
  Object.assign(symbol, { role: "img", ariaLabel: entry.outcome });
  const link = linkTo(entry.name, "test", symbol, el("span", "name", breakable(title)));
  link.addEventListener("walk", () => openEntry(entry.name));
  setCurrent(link, false);
  if (groups.at(-1)?.name !== group) groups.push({ name: group, box: el("div", "", group && el("h2", "file", group)) });
  groups.at(-1).box.append(link);
  rows.set(entry, { link, group: groups.at(-1) });
}

const chips = [...Map.groupBy(DATA.tests, (entry) => entry.outcome)].map(([outcome, { length }]) => {
  const words = NOUNS.includes(outcome) ? count(length, outcome) : `${length.toLocaleString("en")} ${outcome}`;
  const toggle = () => changeAddress({ only: readAddress().only === outcome ? "" : outcome });
  return Object.assign(button(`chip ${outcome}`, toggle, words), { value: outcome });
});
const nothing = el("p", "note", "No test fits this filter.");

function toolNames(items = []) {
  return items.flatMap((item) => [item.kind === "tool" ? whole(item.title) : [], toolNames(item.items)].flat());
}

function applyFilter(text = "", only = "") {
  if (filter.value !== text) filter.value = text;
  for (const chip of chips) chip.setAttribute("aria-pressed", chip.value === only);
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = new Set();
  for (const [entry, row] of rows) {
    const searched = () => (row.words ??= [entry.name, ...splitName(entry), ...new Set(toolNames(entry.run?.items))].join("\n").toLowerCase());
    const fits = (!only || entry.outcome === only) && words.every((word) => searched().includes(word));
    if (row.link.hidden === fits) row.link.hidden = !fits;
    if (fits) shown.add(row.group);
  }
  for (const group of groups) group.box.hidden = !shown.has(group);
  nothing.hidden = shown.size > 0 || rows.size === 0;
}

function listed() {
  return DATA.tests.filter((entry) => !rows.get(entry).link.hidden);
}

// In a narrow window the list covers the page. Returns whether that has changed.
function showList(isShown) {
  const was = menu.ariaExpanded === "true";
  menu.ariaExpanded = isShown && menu.checkVisibility();
  main.inert = menu.ariaExpanded === "true";
  return was !== main.inert;
}

list.append(el("div", "", groups.map((group) => group.box)), nothing);
walkWithArrows(list, ".test");
document.getElementById("outcomes").append(...chips);
document.getElementById("note").textContent = DATA.note;
menu.textContent = `List of ${DATA.tests.length.toLocaleString("en")}`;
menu.onclick = () => showList(!main.inert);
filter.oninput = () => changeAddress({ filter: filter.value });
addEventListener("resize", () => showList(main.inert));
