// The data, and the only way in which it enters the page: as text nodes.

const DATA = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

// The file holds each long text once.
function whole(value) {
  if (Array.isArray(value)) return value.map(whole);
  if (value === null || typeof value !== "object") return value;
  if ("shared" in value) return DATA.texts[value.shared];
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, whole(each)]));
}

function el(tag, style, ...children) {
  const element = document.createElement(tag);
  if (style) element.className = style;
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function button(style, action, ...children) {
  return Object.assign(el("button", style, children), { type: "button", onclick: action });
}

function tag(word, tone = word.replaceAll(" ", "-")) {
  return el("span", `tag ${tone}`, word);
}

function facts(texts = []) {
  return el("span", "facts", texts.map((text) => text && el("span", "", text)));
}

// A long name breaks between its words.
function breakable(name) {
  return name.split(/(?<=[_/:])|(?=\[)/).map((word) => [word, el("wbr")]);
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function duration(ms) {
  return ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

// Only the current one of a group is a stop for the Tab key.
function setCurrent(element, isCurrent) {
  element.setAttribute("aria-current", isCurrent);
  element.tabIndex = isCurrent ? 0 : -1;
}

// Shows about `lines` lines. The rest stays in the page, where the browser's search finds it.
function clamped(element, lines) {
  const text = element.textContent;
  const rows = text.split("\n").reduce((sum, line) => sum + Math.max(1, Math.ceil(line.length / 110)), 0);
  // A marked word must not hide below the fold.
  if (rows <= lines + 3 || element.querySelector("mark")) return element;
  const all = `Show all ${count(text.length, "character")}`;
  const more = button("more", () => {
    const isOpen = !element.classList.toggle("clamped");
    more.textContent = isOpen ? "Show less" : all;
    more.setAttribute("aria-expanded", isOpen);
    if (!isOpen) more.scrollIntoView({ block: "nearest" });
  }, all);
  more.setAttribute("aria-expanded", false);
  element.classList.add("clamped");
  element.style.setProperty("--lines", lines);
  return [element, more];
}

// Of `pieces`, every second one is marked.
function marked(pieces, mark) {
  return pieces.map((text, at) => (at % 2 ? el(mark, "", text) : text));
}
