// The address says what is shown, and everything else changes the address. Only the chosen entry is drawn.

let shown = null;

function changeAddress(changes, method = "replaceState") {
  history[method](null, "", hashOf({ test: shown?.name, ...readAddress(), ...changes }));
  follow();
}

// Back goes through the entries that were opened, not through each call or each letter of a filter.
function openEntry(name) {
  if (name !== shown?.name) changeAddress({ test: name, call: "" }, "pushState");
}

function chooseCall(id) {
  changeAddress({ call: id });
  markCall(id);
}

function follow() {
  const address = readAddress();
  applyFilter(address.filter, address.only);
  const entry = address.test ? entryNamed(address.test) : (listed[0] ?? DATA.tests[0]);
  if (entry !== shown || !entry) {
    shown = entry;
    const absent = address.test ? `${address.test} is not in this report.` : "No test used graphmind.";
    main.replaceChildren(entry ? drawEntry(whole(entry)) : el("p", "lead", absent));
    main.scrollTop = 0;
    markCall(address.call);
  }
  markRow();
}

function markCall(id) {
  const boxes = [...main.querySelectorAll(".call")];
  const box = boxes.find((each) => each.dataset.call === id);
  for (const each of boxes) each.classList.toggle("chosen", each === box);
  if (!box) return;
  box.scrollIntoView({ block: "start" });
  for (const node of main.querySelectorAll(".node")) setCurrent(node, node.dataset.node === id);
  const map = main.querySelector(".map");
  if (map?.open) reveal(map, map.querySelector('[aria-current="true"]'));
}

function neighbour(by) {
  return listed.includes(shown) ? listed[listed.indexOf(shown) + by] : listed[0];
}

function goTo(entry) {
  if (!entry) return;
  openEntry(entry.name);
  markRow().focus();
}

function nextCall(by) {
  const boxes = [...main.querySelectorAll(".call")];
  const next = boxes[boxes.findIndex((box) => box.matches(".chosen")) + by];
  if (!next) return;
  chooseCall(next.dataset.call);
  next.querySelector(":scope > header .title").focus({ preventScroll: true });
}

const KEYS = {
  "/": () => (showList(true), filter.select()),
  Escape: () => showList(false) && menu.focus(),
  j: () => goTo(neighbour(1)),
  k: () => goTo(neighbour(-1)),
  n: () => nextCall(1),
  p: () => nextCall(-1),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const leavesFilter = ["Enter", "ArrowDown"].includes(event.key) && (() => goTo(neighbour(0)));
  const action = event.target === filter ? leavesFilter : KEYS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

const theme = document.getElementById("theme");
const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");
function setTheme(isDark) {
  document.documentElement.style.colorScheme = isDark ? "dark" : "light";
  theme.textContent = isDark ? "Light" : "Dark";
  theme.onclick = () => setTheme(!isDark);
}
PREFERS_DARK.onchange = () => setTheme(PREFERS_DARK.matches);
setTheme(PREFERS_DARK.matches);

addEventListener("hashchange", () => {
  follow();
  markCall(readAddress().call);
});
follow();
