// A bar for each node. A moment is the number of an event and its time.

function timed(items = [], depth = 0) {
  return items.flatMap((item) => [...(item.span ? [{ item, depth }] : []), ...timed(item.items, depth + Boolean(item.span))]);
}

function drawTimeline(run) {
  const nodes = timed(run.items);
  if (nodes.length < 2) return null;
  const rows = el("div", "rows");
  const chips = ["Time", "Order of events"].map((name, at) => button("chip", () => draw(at), name));

  function draw(chosen) {
    chips.forEach((chip, at) => chip.setAttribute("aria-pressed", at === chosen));
    const axis = 1 - chosen;
    const all = nodes.flatMap(({ item }) => item.span.filter(Boolean).map((moment) => moment[axis]));
    const [first, last] = [Math.min, Math.max].map((pick) => all.reduce((one, other) => pick(one, other)));
    const share = (moment) => (100 * ((moment ? moment[axis] : last) - first)) / (last - first || 1);
    const bar = (style, [from, to]) => {
      const drawn = el("span", `bar ${style}`);
      Object.assign(drawn.style, { left: `${share(from)}%`, width: `${share(to) - share(from)}%` });
      return drawn;
    };
    const row = ({ item, depth }) => {
      const label = el("span", "label", item.title);
      label.style.paddingLeft = `${Math.min(depth, 6) * 10}px`;
      const track = el("span", "track", bar(`${item.kind}-bar ${item.status ?? ""}`, item.span), item.holds?.map((hold) => bar("hold", hold)));
      const drawn = button("row", () => chooseCall(item.id), label, track, el("span", "took", item.ms && duration(item.ms)));
      drawn.tabIndex = -1;
      return drawn;
    };
    rows.replaceChildren(el("div", "", nodes.map(row)));
  }

  draw(0);
  return el("details", "timeline card", el("summary", "", "Timeline"), el("div", "head", chips), rows);
}
