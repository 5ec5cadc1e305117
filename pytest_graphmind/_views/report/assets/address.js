// What the address keeps: `#test=NAME&call=tool-2&filter=WORDS&only=OUTCOME`.

const FIELDS = ["test", "call", "filter", "only"];

function decoded(text) {
  // Run by run, since a typed name may hold a percent sign that escapes nothing.
  return text.replace(/(%[0-9a-f]{2})+/gi, (escapes) => {
    try {
      return decodeURIComponent(escapes);
    } catch {
      return escapes;
    }
  });
}

function readAddress() {
  const address = {};
  for (const part of location.hash.slice(1).split(new RegExp(`&(?=(?:${FIELDS.join("|")})=)`))) {
    const name = FIELDS.find((field) => part.startsWith(`${field}=`));
    if (part) address[name ?? "test"] = decoded(name ? part.slice(name.length + 1) : part);
  }
  return address;
}

function hashOf(address) {
  const encoded = (text) => encodeURIComponent(text.toWellFormed()).replace(/%(2F|3A|5B|5D)/g, decodeURIComponent);
  return `#${FIELDS.filter((name) => address[name]).map((name) => `${name}=${encoded(address[name])}`).join("&")}`;
}

// The entry with this name, or the only one whose name ends in it. A form writes a space as a plus.
function entryNamed(name) {
  for (const spelling of [name, name.replaceAll("+", " ")]) {
    const exact = DATA.tests.find((test) => test.name.toWellFormed() === spelling);
    const ending = DATA.tests.filter((test) => [`::${spelling}`, `/${spelling}`].some((end) => test.name.endsWith(end)));
    if (exact || ending.length === 1) return exact ?? ending[0];
  }
}

// A real link, which can be copied or opened in another tab. A plain click keeps the filter.
function linkTo(name, style, ...children) {
  const link = Object.assign(el("a", style, children), { href: hashOf({ test: name }) });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openEntry(name);
    if (showList(false)) main.focus();
  };
  return link;
}
