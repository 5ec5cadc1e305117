"use strict";
// Draws one run: its graph, its timeline, and the details of the chosen node.

// Everything on the page is made here. A string child becomes a text node, never markup.
function el(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children.flat()) if (child || child === 0) element.append(child);
  return element;
}

function button(classes, action, ...children) {
  const element = el("button", classes, ...children);
  element.addEventListener("click", action);
  return element;
}

function duration(ms) {
  if (ms == null) return "";
  return ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
}

// One tab stop for a group of buttons, and arrow keys within it.
function walkWithArrows(container, selector) {
  container.addEventListener("keydown", (event) => {
    const items = [...container.querySelectorAll(selector)].filter((item) => !item.hidden);
    const at = items.indexOf(document.activeElement);
    const steps = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1 };
    const next = items[{ ...steps, Home: 0, End: items.length - 1 }[event.key]];
    if (at < 0 || !next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
}

function setCurrent(element, current) {
  element.setAttribute("aria-current", current);
  element.tabIndex = current ? 0 : -1;
}

function tags(node) {
  const status = node.status && node.status !== "ok" ? [["error", node.status]] : [];
  return el("span", "tags", [...node.tags, ...status].map(([style, word]) => el("span", `tag ${style}`, word)));
}

function drawRun(run) {
  const details = el("section", "details");
  details.setAttribute("aria-label", "The chosen node");
  const view = el("div", "run");
  let chosen = -1;

  function choose(index) {
    chosen = index;
    for (const item of view.querySelectorAll("[data-node]")) setCurrent(item, item.dataset.node === String(index));
    details.replaceChildren(drawDetails(run.nodes[index]));
  }

  function nodeButton(index, classes, ...children) {
    const element = button(classes, () => choose(index), ...children);
    element.dataset.node = index;
    setCurrent(element, index === chosen);
    return element;
  }

  const graph = el("div", "graph", el("div", "flow", drawStages(run, run.stages, nodeButton)));
  walkWithArrows(graph, "[data-node]");
  const pictures = el("div", "pictures", el("section", "", el("h3", "", "Graph"), graph));
  if (run.timed) pictures.append(drawTimeline(run, nodeButton));
  view.append(pictures, details);

  const calls = run.nodes.filter((node) => node.kind !== "run");
  const telling = calls.findLast((node) => node.status === "error") || calls.find((node) => node.marks.length);
  choose(Math.max(0, run.nodes.indexOf(telling || calls[0])));
  return view;
}

function drawStages(run, stages, nodeButton) {
  const drawNode = (index) => {
    const node = run.nodes[index];
    const head = el("span", "head", el("b", "", node.title), tags(node));
    const card = nodeButton(index, `node ${node.kind}-node ${node.status}`, head, el("span", "summary", node.summary));
    const inside = drawStages(run, node.stages, nodeButton);
    if (node.kind === "step" || !inside.length) return [card, ...inside];
    return [el("div", "frame", card, el("div", "flow", inside))];
  };
  return stages.flatMap((chains) => {
    if (chains.length === 1) return chains[0].flatMap(drawNode);
    return el("div", "fork", chains.map((chain) => el("div", "branch", el("div", "flow", chain.flatMap(drawNode)))));
  });
}

// Replay takes next to no time, so the order of events is the axis that shows most.
let axis = "order";

function drawTimeline(run, nodeButton) {
  const rows = el("div", "timeline");
  walkWithArrows(rows, "[data-node]");
  const switches = [["order", "Order of events"], ["time", "Time"]].map(([name, words]) => {
    const element = button("chip", () => ((axis = name), draw()), words);
    element.dataset.axis = name;
    return element;
  });
  const moments = run.nodes.flatMap((node) => [node.began, node.ended, ...node.marks.map((mark) => mark.at)]);
  const known = [...moments, ...run.marks.map((mark) => mark.at)].filter(Boolean);

  function draw() {
    const first = known.reduce((least, moment) => Math.min(least, moment[axis]), Infinity);
    const last = known.reduce((most, moment) => Math.max(most, moment[axis]), first + 1);
    const percent = (moment) => (moment ? (100 * (moment[axis] - first)) / (last - first) : 100);
    const place = (classes, text, began, ended) => {
      const element = el("span", classes);
      element.title = text;
      element.style.left = `${percent(began)}%`;
      if (ended !== undefined) element.style.width = `${percent(ended) - percent(began)}%`;
      return element;
    };
    const pin = (mark) => place(`pin ${mark.kind}`, mark.text, mark.at);
    const lines = run.nodes.map((node, index) => {
      if (!node.began) return null;
      const label = el("span", "label", node.title);
      label.style.paddingLeft = `${Math.min(node.depth, 8) * 10}px`;
      const bar = place(`bar ${node.kind}-bar ${node.status}`, node.title, node.began, node.ended);
      const holds = node.holds.map((hold) => place("bar hold", hold.text, hold.began, hold.ended));
      const track = el("span", "track", bar, holds, node.marks.map(pin));
      return nodeButton(index, "row", label, track, el("span", "took", duration(node.ms)), story(node));
    });
    const custom = run.marks.map((mark) =>
      el("div", "row", el("span", "label", mark.text), el("span", "track", pin(mark))),
    );
    rows.replaceChildren(el("div", "", lines, custom));
    for (const element of switches) element.setAttribute("aria-pressed", element.dataset.axis === axis);
  }

  draw();
  return el("section", "", el("div", "heading", el("h3", "", "Timeline"), switches), rows);
}

// The holds, faults and decisions of a node, in words and in order.
function story(node) {
  const holds = node.holds.map((hold) => {
    const length = hold.ended ? ` for ${duration(hold.ended.time - hold.began.time)}` : "";
    return { kind: "hold", at: hold.began, text: hold.text + length };
  });
  const all = [...holds, ...node.marks].sort((one, other) => one.at.order - other.at.order);
  return all.length > 0 && el("span", "story", all.map((item) => el("span", item.kind, item.text)));
}

function drawDetails(node) {
  const facts = node.ms == null ? node.facts : [...node.facts, ["took", duration(node.ms)]];
  return el(
    "div",
    "",
    el("div", "head", el("h3", "", node.title), tags(node)),
    el("dl", "", facts.flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)])),
    story(node),
    node.sections.flatMap(([title, text]) => [el("h4", "", title), el("pre", "", text)]),
  );
}
