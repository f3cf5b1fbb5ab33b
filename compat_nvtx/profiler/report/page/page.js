// Lays out each section of the document: the icicle chart, the lists side by side, the tree, the plots, the notes.

const WIDE_CHARTS = ["split", "step"];

function notes(list) {
  const withCode = (note) => note.split(/`(--peak \w+=\w+|compat-nvtx [\w -]+)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part));
  return list.length > 0 && element("ul", { class: "notes" }, list.map((note) => element("li", {}, withCode(note))));
}

function sideBySide(panels) {
  return element("div", { class: "side" }, panels);
}

function sentence(phrase) {
  return phrase && `${phrase[0].toUpperCase()}${phrase.slice(1)}.`;
}

function rankingPanel({ id, title, hint, lead, entries }, reveal) {
  if (!lead) return entries.length > 0 && panel(id, title, sentence(hint), ranking(entries, reveal));
  return panel(id, title, null, ranking([lead], reveal), element("p", { class: "hint" }, `${hint}:`), ranking(entries, reveal));
}

function tablePanel({ id, title, columns, rows, entries }, reveal) {
  const cell = (tag) => (text, index) => element(tag, { class: columns[index].isText ? "words" : "number" }, text);
  const head = element("thead", {}, element("tr", {}, columns.map((column) => column.title).map(cell("th"))));
  const body = element("tbody", {}, rows.map((row) => element("tr", {}, row.map(cell("td")))));
  return panel(id, title, null, element("table", { class: "counts" }, head, body), ranking(entries, reveal));
}

function summaryOf(statements, reveal) {
  const items = statements.map(({ text, parts: [before, name, after] = [text], place, lines, isBad }) => {
    const link = place && element("a", { class: "link", href: "#", onclick: (event) => (event.preventDefault(), reveal(place, lines)) }, breakable(name));
    return element("li", {}, element("span", { class: isBad && "bad" }, breakable(before), link, after), sourceLines(lines));
  });
  return items.length > 0 && element("ul", { class: "summary", "aria-label": "Summary" }, items);
}

// Shows one of the sections at a time, and builds each only when it is chosen.
function choiceOf(sections) {
  const shown = element("div");
  const show = () => shown.replaceChildren(element("div", {}, sectionOf({ ...sections[select.selectedIndex], owner: "" }, true)));
  const select = element("select", { "aria-label": "Rank", onchange: show }, sections.map(({ owner }) => element("option", {}, owner)));
  show();
  return [element("header", { class: "owner" }, element("h2", {}, "In full:"), select), shown];
}

// What in a section may lead to a row.
function entriesOf({ summary, blocks }) {
  return [...summary, ...blocks.flatMap(({ lead, entries = [] }) => [lead, ...entries])];
}

function sectionOf({ index, leadsTo, owner, facts, headline, summary, blocks }, isFirst) {
  const ofType = (...types) => blocks.filter((block) => types.includes(block.type));
  const [content] = ofType("tree");
  const tree = content && new Tree(content, data.sections.filter((each) => each.leadsTo === index).flatMap(entriesOf));
  trees[index] = tree;
  const reveal = (place, lines) => trees[leadsTo].reveal(place, lines);
  const drawers = { split: splitChart, step: () => icicle(content, reveal), roofline, memory: memoryChart, run: runChart };
  const chartPanel = ({ id, title, hint, data }) => {
    const chart = drawers[id](data, reveal);
    return chart && panel(id, title, hint, chart);
  };
  const listPanel = (block) => (block.type === "table" ? tablePanel(block, reveal) : rankingPanel(block, reveal));
  const factList = facts.length > 0 && element("p", { class: "facts" }, facts.map((fact) => element("span", {}, fact)));
  return [
    element("header", { class: !isFirst && owner && "owner" }, owner && element("h2", {}, owner), factList),
    headline && element("p", { class: "headline" }, headline),
    summaryOf(summary, reveal),
    ofType("chart").filter(({ id }) => WIDE_CHARTS.includes(id)).map(chartPanel),
    sideBySide(ofType("ranking", "table").map(listPanel)),
    content?.nodes.length > 0 && panel(content.id, content.title, content.hint, tree.element),
    sideBySide(ofType("chart").filter(({ id }) => !WIDE_CHARTS.includes(id)).map(chartPanel)),
    notes(ofType("notes").flatMap(({ lines }) => lines)),
  ];
}

const data = JSON.parse(document.getElementById("data").textContent);
const trees = [];
const choices = data.sections.filter((each) => each.isChoice);
document.querySelector("main").append(
  element(
    "div",
    {},
    element("h1", {}, data.title),
    data.failure && element("p", { class: "failure", role: "alert" }, `FAIL: ${data.failure}`),
    data.sections.map((each, index) => (each.isChoice ? each === choices[0] && choiceOf(choices) : sectionOf(each, index === 0))),
  ),
);
// In a notebook, the frame around the page takes its height.
if (parent !== window) {
  new ResizeObserver(() => parent.postMessage({ height: document.body.offsetHeight + 1 }, "*")).observe(document.body);
}
