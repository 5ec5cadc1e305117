// The graph, as a map of the transcript.

function mapNode(item) {
  // Those of the node itself, not of the nodes inside it.
  const tones = new Set((item.items ?? []).map((each) => (each.kind === "incident" ? each.tone : each.planted && "choice")));
  const dots = [...tones].map((tone) => tone && tone !== "good" && el("span", `dot ${tone}`));
  const node = button(`node ${item.kind}-node ${item.status ?? ""}`, () => chooseCall(item.id), el("span", "label", item.title), dots);
  node.title = item.title;
  node.dataset.node = item.id;
  setCurrent(node, false);
  return node;
}

function sideBySide(flows) {
  return flows.length > 1 ? el("div", "fork", flows.map((flow) => el("div", "flow", flow))) : flows;
}

function mapItems(items = []) {
  return items.flatMap((item) => {
    if (item.kind === "conversation") return [el("p", "break", item.title)];
    if (item.kind === "fork") return [sideBySide(item.items.map((branch) => mapItems(branch.items)))];
    if (!item.id) return [];
    if (item.kind !== "step") {
      const inside = mapItems(item.items);
      return [inside.length ? el("div", "frame", mapNode(item), el("div", "flow", inside)) : mapNode(item)];
    }
    // Server tools ran one after another, while the model wrote.
    const calls = (item.items ?? []).filter((each) => each.id);
    const own = calls.filter((each) => !each.server).map((each) => mapItems([each]));
    return [mapNode(item), mapItems(calls.filter((each) => each.server)), sideBySide(own)];
  });
}

function drawMap({ items = [], others = [] }) {
  const graph = el("div", "graph flow", mapItems([...items, ...others]));
  const nodes = [...graph.querySelectorAll(".node")];
  if (nodes.length < 2) return null;
  nodes[0].tabIndex = 0;
  graph.onkeydown = (event) => {
    const at = nodes.indexOf(event.target);
    const next = nodes[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: nodes.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  };
  const map = el("details", "map", el("summary", "", "Map"), graph);
  map.open = HAS_ROOM_FOR_MAP.matches;
  return map;
}

const HAS_ROOM_FOR_MAP = matchMedia("(min-width: 1001px)");
HAS_ROOM_FOR_MAP.onchange = () => main.querySelector(".map")?.toggleAttribute("open", HAS_ROOM_FOR_MAP.matches);

// A long map keeps pace with the transcript, unless the reader is using it.
main.addEventListener("scroll", () => {
  const map = main.querySelector(".map");
  if (!map || !HAS_ROOM_FOR_MAP.matches || map.matches(":hover, :focus-within")) return;
  const top = [...main.querySelectorAll(".call.step")].find((step) => step.getBoundingClientRect().bottom > 0);
  if (top) reveal(map, map.querySelector(`[data-node="${top.dataset.call}"]`));
});

function reveal(map, node) {
  if (!node) return;
  const [outer, inner] = [map, node].map((each) => each.getBoundingClientRect());
  const isSeen = inner.top >= outer.top && inner.bottom <= Math.min(outer.bottom, innerHeight);
  if (!isSeen) map.scrollTop += inner.top - outer.top - outer.height / 3;
}
