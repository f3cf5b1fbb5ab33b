// Making elements. A string always becomes a text node, so no name or line of source is ever read as HTML.

const SHAPES = new Set(["svg", "g", "path", "line", "circle", "rect", "text", "title"]);

const RIGHT_TO_LEFT = "\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}";
const RUN_TO_THE_LEFT = new RegExp(`([${RIGHT_TO_LEFT}](?:[${RIGHT_TO_LEFT} \\u200c\\u200d]*[${RIGHT_TO_LEFT}])?)`, "u");

// Right-to-left words are set apart, or they would take the figures and punctuation beside them along.
function isolated(text, tag) {
  const apart = (run) => {
    if (SHAPES.has(tag) || tag === "option") return `\u2068${run}\u2069`;
    return Object.assign(document.createElement("bdi"), { textContent: run });
  };
  return text.split(RUN_TO_THE_LEFT).map((part, index) => (index % 2 ? apart(part) : part));
}

function element(tag, attributes = {}, ...children) {
  const made = SHAPES.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) made.setAttribute(name, value);
  }
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  made.append(...present.flatMap((child) => (typeof child === "string" ? isolated(child, tag) : child)));
  return made;
}

function panel(id, title, hint, ...children) {
  return element(
    "section",
    { id, "aria-label": title },
    element("h2", {}, title),
    hint && element("p", { class: "hint" }, hint),
    children,
  );
}

const BOUNDS = ["compute", "memory", "host", "transfer", "communication"];

function boundClass(bound) {
  return BOUNDS.includes(bound) ? bound : "plain";
}

function badge(bound) {
  return element("span", { class: `badge ${boundClass(bound)}` }, bound || "?");
}

function legend(bounds) {
  const shown = BOUNDS.filter((bound) => bounds.includes(bound)).map(badge);
  const isUnknown = bounds.some((bound) => !BOUNDS.includes(bound));
  return element("p", { class: "hint legend" }, "Bound by", shown, isUnknown && badge("not known"));
}

function sourceLines(lines = []) {
  return lines.map(([place, text]) =>
    element("div", { class: "source" }, element("span", { class: "place" }, place), " ", element("code", {}, text)),
  );
}

// A path may break after each of its slashes.
function breakable(path) {
  return path.split("/").map((part, index) => [index > 0 && ["/", element("wbr")], part]);
}

// A ranked list. `reveal` is called with the place in the tree of an entry that is chosen, and its lines.
function ranking(entries, reveal) {
  const items = entries.map(({ figures: [figure, detail], name, place, lines, remark }) =>
    element(
      "li",
      {},
      figure && element("div", { class: "figure" }, element("b", {}, figure), detail && element("small", {}, detail)),
      element(
        "div",
        { class: "what" },
        place
          ? element("button", { class: "link", onclick: () => reveal(place, lines) }, breakable(name))
          : element("span", {}, breakable(name)),
        remark && element("div", { class: "hint" }, remark),
        sourceLines(lines),
      ),
    ),
  );
  return element("ol", { class: "ranking" }, items);
}

// Lets the arrow keys move among `items()`, which are one stop for the Tab key.
function moveFocus(event, items, steps) {
  const index = items.indexOf(event.target);
  const next = { Home: 0, End: items.length - 1 }[event.key] ?? index + steps[event.key];
  if (index < 0 || !items[next]) return;
  event.preventDefault();
  focusOnly(items, items[next]);
}

function focusOnly(items, item) {
  for (const each of items) each.tabIndex = each === item ? 0 : -1;
  item.focus();
}
