// The page of one entry: a test, a saved run, a finding, or a cassette that was recorded again.

function splitName({ name, title, group }) {
  if (title) return [whole(title), whole(group) ?? ""];
  // A parameter can hold anything.
  const path = name.split("[")[0];
  const [at, gap] = path.includes("::") ? [path.lastIndexOf("::"), 2] : [path.lastIndexOf("/"), 1];
  return at < 0 ? [name, ""] : [name.slice(at + gap), name.slice(0, at)];
}

function drawEntry(entry) {
  const [title, group] = splitName(entry);
  const { run, pair, seconds, failures = [], comparisons = [], sections = [] } = entry;
  const known = [group, ...(entry.facts ?? []), ...(run?.facts ?? []), seconds && duration(seconds * 1000)];
  const messages = failures.map(({ place, message }) => {
    const summary = el("summary", "", place || "Message", el("span", "", message.split("\n")[0]));
    const box = el("details", `failure card ${entry.outcome}`, summary, clamped(el("pre", "", message), 16));
    // A comparison or a list below says the same at a glance.
    box.open = !comparisons.length && !sections.length;
    return box;
  });
  return el(
    "article",
    "",
    el("header", "", el("div", "head", el("h2", "", breakable(title)), tag(entry.outcome)), facts(known)),
    entry.lead && el("p", "lead", entry.lead),
    entry.note && el("p", "note", entry.note),
    entry.links && el("p", "head", entry.links.map(drawCell)),
    messages,
    comparisons.map(drawComparison),
    sections.length > 0 && el("div", "sections", sections.map(drawSection)),
    run && el("div", "reading", drawMap(run), el("div", "column", drawTranscript(run), drawTimeline(run))),
    pair && drawPair(pair),
  );
}

function drawSection(section) {
  return el("section", `card ${section.half ? "half" : ""}`, el("h3", "", section.title), SECTIONS[section.kind](section));
}

// A cell is a text, or a `text` with the `tone` of a tag or with the name of an entry to `link` to.
function drawCell(cell) {
  if (typeof cell === "string") return cell;
  if (Array.isArray(cell)) return cell.map((each) => el("div", "", drawCell(each)));
  return cell.link ? linkTo(cell.link, "", cell.text) : tag(cell.text, cell.tone);
}

const SECTIONS = {
  table({ head = [], rows = [], note }) {
    const labelled = (cell, at) => {
      const drawn = el("td", /^[-+$\d]/.test(cell) && cell.length < 24 ? "figure" : "", drawCell(cell));
      drawn.dataset.label = head[at] ?? "";
      return drawn;
    };
    const names = head.length > 0 && el("tr", "", head.map((name) => el("th", "", name)));
    const table = rows.length > 0 && el("table", "plain", names, rows.map((row) => el("tr", "", row.map(labelled))));
    return [table, note && el("p", "note", note)];
  },
  script({ text, note }) {
    const source = el("pre", "script", text);
    const copy = button("chip copy", async () => {
      getSelection().selectAllChildren(source);
      const done = navigator.clipboard?.writeText(text).then(() => true, () => false);
      copy.textContent = (await done) ? "Copied" : "Selected";
    }, "Copy");
    return [copy, source, note && el("p", "note", note)];
  },
};
