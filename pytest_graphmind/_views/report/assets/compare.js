// Two texts, or two conversations, side by side.

function drawComparison({ title, changes, names, rows }) {
  const side = (pieces, style, mark) => {
    if (!pieces) return el("td", "absent");
    const cell = el("td", style, marked(pieces, mark));
    // A long line wraps under its own start.
    cell.style.setProperty("--hang", `${Math.min(cell.textContent.match(/^ */)[0].length, 12) + 2}ch`);
    return cell;
  };
  const gap = (text) => Object.assign(el("td", "gap", text), { colSpan: 2 });
  const cells = (row) => {
    if (typeof row === "number") return gap(count(row, "equal line"));
    if (row.omitted) return gap(count(row.omitted, "more changed line"));
    if ("same" in row) return [side([row.same], "same"), side([row.same], "same")];
    return [side(row.old, "old", "del"), side(row.new, "new", "ins")];
  };
  const head = el("tr", "", names.map((name, at) => el("th", at ? "new" : "old", name)));
  return el(
    "section",
    "comparison card",
    el("h3", "", title),
    el("ul", "", changes.map((change) => el("li", "", change))),
    el("table", "sides", head, rows.map((row) => el("tr", "", cells(row)))),
  );
}

// Each row has the items of the old conversation and of the new one that belong together.
function drawPair({ names, rows }) {
  const cell = (items, at) => el("div", `transcript ${at ? "new" : "old"} ${items.length ? "" : "absent"}`, el("p", "side", names[at]), drawItems(items));
  const isEqual = (row) => new Set(row.map((side) => JSON.stringify(side, (name, value) => (["id", "facts"].includes(name) ? 0 : value)))).size === 1;
  const head = el("div", "pair-row names", names.map((name, at) => el("h3", at ? "new" : "old", name)));
  return el("section", "pair", head, rows.map((row) => el("div", `pair-row ${isEqual(row) ? "equal" : ""}`, row.map(cell))));
}
