// A run from top to bottom. `runs.py` and `sayings.py` make the items.

const LINES = { System: 4, User: 12, Model: 30 };

function drawItems(items = []) {
  return items.map((item) => {
    const drawn = ITEMS[item.kind](item);
    drawn.classList.toggle("lone", Boolean(item.lone));
    return drawn;
  });
}

// In a comparison, an item says which of its words the other side lacks.
function wordsOf(item) {
  return item.pieces ? marked(item.pieces, "mark") : item.text;
}

function code(item, lines = 8) {
  return item.text && clamped(el("pre", "", wordsOf(item)), lines);
}

function line(label, style, ...content) {
  return el("div", `line ${style}`, el("div", "who", label), el("div", "what", content));
}

function planted(item) {
  return item.planted && tag(item.planted === true ? "planted" : `planted: ${item.planted}`, "planted");
}

function citations(cited) {
  const entry = ([title, url, quote]) =>
    el("li", "", title, " ", url && el("span", "url", url), quote && el("q", "", quote));
  if (!cited) return null;
  const list = el("ol", "cited", cited.map(entry));
  return cited.some(([, , quote]) => quote) ? el("details", "", el("summary", "", count(cited.length, "citation")), list) : list;
}

function withMarks(item) {
  let from = 0;
  const pieces = item.marks.map(([at, number]) => [item.text.slice(from, (from = at)), el("sup", "", `[${number}]`)]);
  return [pieces, item.text.slice(from)];
}

// What a link or the map can point at.
function call(item, style, head, ...body) {
  const title = button("title", () => chooseCall(item.id), item.title);
  title.tabIndex = -1;
  const tags = [(item.tags ?? []).map((word) => tag(word)), item.status && tag(item.status)];
  const box = el("section", `call ${style} ${item.status ?? ""}`, el("header", "head", title, head, tags, facts(item.facts)), body);
  box.dataset.call = item.id;
  return box;
}

function toolCall(item, style) {
  const isShort = item.text && item.text.length < 90 && !item.text.includes("\n");
  const given = isShort ? null : item.text && line("Input", "", code(item));
  return call(item, style, isShort && el("code", "", wordsOf(item)), given, drawItems(item.items));
}

const ITEMS = {
  run: (item) => call(item, "run", null, drawItems(item.items)),
  step(item) {
    // What the agent sends comes before the line that starts the model's answer.
    const box = call(item, "step", null, drawItems(item.items));
    box.prepend(...drawItems(item.sent));
    return box;
  },
  tool: (item) => toolCall(item, "tool"),
  http: (item) => toolCall({ ...item, status: item.failed && "error" }, "tool"),
  said(item) {
    const text = item.text?.trim() ? (item.marks && !item.pieces ? withMarks(item) : wordsOf(item)) : el("i", "", "An empty text");
    const words = clamped(el("p", "words", text), LINES[item.who]);
    return line(item.who, `said ${item.who.toLowerCase()}`, item.title && tag(item.title, ""), words, citations(item.cited));
  },
  thought(item) {
    const text = item.text ? wordsOf(item) : el("i", "", "Redacted: the vendor does not show it.");
    return line("Thinking", "thought", clamped(el("p", "words", text), 8));
  },
  folded(item) {
    const summary = el("summary", "", item.title, item.gist && el("span", "", item.gist), item.pieces && tag("differs", "warn"));
    return line(item.who, "folded", el("details", "", summary, el("pre", "", wordsOf(item))));
  },
  outcome(item) {
    const body = [planted(item), code(item), citations(item.cited), !item.text && !item.cited && el("i", "", "Empty")];
    const style = `outcome ${item.failed ? "bad" : ""}`;
    return item.alone ? line("Result", style, el("p", "note", item.title), body) : line(item.title, style, body);
  },
  incident(item) {
    const head = el("div", "head", el("b", "", item.title), planted(item));
    return line("", "", el("div", `incident ${item.tone ?? ""}`, head, code(item, 4)));
  },
  discarded: (item) => el("div", "discarded", line("", "", el("p", "note", "A reply that was not the last of its step:")), drawItems(item.items)),
  conversation: (item) => el("h3", "conversation", item.title),
  fork: (item) => el("div", "together", el("p", "note", `${item.items.length} at the same time`), drawItems(item.items)),
  branch: (item) => el("div", "strand", drawItems(item.items)),
};

function drawTranscript({ items, others, note }) {
  return el(
    "div",
    "transcript",
    note && el("p", "note", note),
    drawItems(items),
    others && [el("h3", "conversation", items ? "Other requests" : "Requests that are not steps of a conversation"), drawItems(others)],
    !items && !others && el("p", "note", "No model or tool call was made."),
  );
}
