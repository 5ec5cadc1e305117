// The list of tests, and the page of the chosen one. Only that one is drawn, so a long list stays quick.

const { tests, note } = JSON.parse(document.getElementById("data").textContent);
const [main, list, filter] = ["main", "#tests", "#filter"].map((selector) => document.querySelector(selector));
const SYMBOLS = { passed: "\u2713", failed: "\u2717", error: "!", recording: "\u25cf" };
let current = -1;
let onlyOutcome = null;

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function splitName(test) {
  const at = test.outcome === "recording" ? test.name.lastIndexOf("/") : test.name.indexOf("::");
  return at < 0 ? [test.name, ""] : [test.name.slice(at).replace(/^(::|\/)/, ""), test.name.slice(0, at)];
}

const items = tests.map((test, index) => {
  const [name, file] = splitName(test);
  const symbol = el("span", `symbol ${test.outcome}`, SYMBOLS[test.outcome] || "\u2013");
  symbol.setAttribute("role", "img");
  symbol.setAttribute("aria-label", test.outcome);
  const item = button("test", () => show(index), symbol, el("span", "name", name), el("span", "file", file));
  item.title = test.name;
  setCurrent(item, false);
  return item;
});

const chips = [...new Set(tests.map((test) => test.outcome))].map((outcome) => {
  const number = tests.filter((test) => test.outcome === outcome).length;
  const words = ["error", "recording"].includes(outcome) ? count(number, outcome) : `${number} ${outcome}`;
  const toggle = () => {
    onlyOutcome = onlyOutcome === outcome ? null : outcome;
    for (const other of chips) other.setAttribute("aria-pressed", other === chip && onlyOutcome !== null);
    applyFilter();
  };
  const chip = button(`chip ${outcome}`, toggle, words);
  chip.setAttribute("aria-pressed", false);
  return chip;
});

const searched = tests.map((test) =>
  [test.name, ...new Set(test.run?.nodes.map((node) => node.title))].join("\n").toLowerCase(),
);

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  items.forEach((item, index) => {
    const fits = words.every((word) => searched[index].includes(word));
    item.hidden = !fits || (onlyOutcome !== null && tests[index].outcome !== onlyOutcome);
  });
  if (!items[current] || items[current].hidden) show(items.findIndex((item) => !item.hidden));
}

function show(index) {
  if (items[current]) setCurrent(items[current], false);
  current = index;
  if (index < 0) {
    main.replaceChildren(el("p", "empty", tests.length ? "No test fits this filter." : "No test used graphmind."));
    return;
  }
  setCurrent(items[index], true);
  items[index].scrollIntoView({ block: "nearest" });
  main.replaceChildren(drawTest(tests[index]));
  main.scrollTop = 0;
  const graph = main.querySelector(".graph");
  if (graph) graph.scrollLeft = (graph.scrollWidth - graph.clientWidth) / 2;
  history.replaceState(null, "", `#${anchor(tests[index])}`);
}

function anchor(test) {
  return new URLSearchParams({ test: test.name }).toString();
}

function drawTest(test) {
  const [name, file] = splitName(test);
  const { run, failures = [], comparisons = [] } = test;
  const header = el(
    "header",
    "",
    el("div", "head", el("h2", "", name), el("span", `tag ${test.outcome}`, test.outcome)),
    el("p", "totals", [file, ...totals(test)].filter(Boolean).map((text) => el("span", "", text))),
  );
  const messages = failures.map(({ place, message }) => {
    const text = el("pre", "", message);
    // A comparison below says the same at a glance.
    const box = el("details", `failure ${test.outcome}`, el("summary", "", place || "Message"), text);
    box.open = !comparisons.length;
    box.firstChild.append(el("span", "", message.split("\n")[0]));
    return box;
  });
  const picture = run && (run.nodes.length ? drawRun(run) : el("p", "empty", "No model or tool call was made."));
  return el("article", "", header, test.note && el("p", "note", test.note), messages, comparisons.map(compare), picture);
}

function totals({ run, seconds }) {
  const time = seconds == null ? "" : duration(seconds * 1000);
  if (!run?.nodes.length) return [time];
  const listed = (counts) =>
    Object.entries(counts).map(([word, n]) => (word === "fault" ? count(n, word) : `${n.toLocaleString("en")} ${word}`));
  const of = (kind) => run.nodes.filter((node) => node.kind === kind).length;
  const [sources, tokens] = [run.sources, run.tokens].map((counts) => listed(counts).join(", "));
  return [
    count(of("step"), "step") + (sources && ` (${sources})`),
    count(of("tool") + of("asked"), "tool call"),
    tokens && `${tokens} tokens`,
    time,
  ];
}

function compare({ title, changes, names, rows }) {
  const side = (pieces, style, mark) => {
    if (!pieces) return el("td", "absent");
    const cell = el("td", style, pieces.map((text, at) => (at % 2 ? el(mark, "", text) : text)));
    // A long line wraps under its own start.
    cell.style.setProperty("--hang", `${Math.min(cell.textContent.match(/^ */)[0].length, 30) + 2}ch`);
    return cell;
  };
  const gap = (text) => Object.assign(el("td", "gap", text), { colSpan: 2 });
  const cells = (row) => {
    if (typeof row === "number") return gap(count(row, "equal line"));
    if (row.omitted) return gap(count(row.omitted, "more changed line"));
    if ("same" in row) return [side([row.same]), side([row.same])];
    return [side(row.old, "old", "del"), side(row.new, "new", "ins")];
  };
  const head = el("tr", "", names.map((name) => el("th", "", name)));
  return el(
    "section",
    "comparison",
    el("h3", "", title),
    el("ul", "", changes.map((change) => el("li", "", change))),
    el("table", "", head, rows.map((row) => el("tr", "", cells(row)))),
  );
}

function showLinked() {
  const linked = tests.findIndex((test) => `#${anchor(test)}` === location.hash);
  show(tests.length ? Math.max(0, linked) : -1);
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === filter) {
    if (event.key === "Enter" || event.key === "ArrowDown") items[current]?.focus();
  } else if (event.key === "/") {
    event.preventDefault();
    filter.select();
  } else if (event.key === "j" || event.key === "k") {
    const visible = items.filter((item) => !item.hidden);
    const next = visible[visible.indexOf(items[current]) + (event.key === "j" ? 1 : -1)];
    next?.focus();
    next?.click();
  }
});

list.append(el("div", "", items));
walkWithArrows(list, ".test");
filter.addEventListener("input", applyFilter);
window.addEventListener("hashchange", showLinked);
document.getElementById("outcomes").append(...chips);
document.getElementById("note").textContent = note;
showLinked();
