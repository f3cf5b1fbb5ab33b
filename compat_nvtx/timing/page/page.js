// The page's sections, in their order. Each is there if the data has something for it.

function notes(list) {
  const withCode = (note) => note.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
  return list.length > 0 && element("ul", { class: "notes" }, list.map((note) => element("li", {}, withCode(note))));
}

function side(...sections) {
  return element("div", { class: "side" }, sections);
}

function changesOf({ headline, failure, largest, counts, rises, tree, notes: said }) {
  const countsTable = () => {
    const cell = (tag) => (text, index) => element(tag, { class: index % 3 ? "number" : "words" }, text);
    const rows = counts.map((row) => element("tr", {}, row.map(cell("td"))));
    const head = element("thead", {}, element("tr", {}, ["count", "A", "B", "change"].map(cell("th"))));
    return element("table", { class: "counts" }, head, element("tbody", {}, rows));
  };
  return [
    failure && element("p", { class: "failure", role: "alert" }, failure),
    headline && element("p", { class: "headline" }, headline),
    side(
      largest?.length > 0 && section("largest", "Largest changes in a range's own time", null, ranking(largest)),
      counts && section("counts", "The work of a step", null, countsTable(), ranking(rises)),
    ),
    tree && section("changes", "What changed", null, new Tree("what changed", tree, 2).element),
    notes(said),
  ];
}

function ranksOf({ count, tree, leads }) {
  const hint = "Steady totals. Each bar runs from the quickest rank to the slowest, and has a mark at the median.";
  return [
    section("ranks", `The spread over ${count} ranks`, hint, new Tree("the ranks", tree, 1).element),
    leads.length > 0 && section("leads", "Where one rank takes longer than the others", null, ranking(leads)),
  ];
}

function recordOf(data) {
  const { gains, selfTimes, memory, outside } = data;
  const tree = new Tree("the ranges", data.tree, data.tree.nodes.length === 1 ? 1 : 0);
  const unfold = data.unfolded && checkbox("Each numbered layer", (isOn) => tree.show(isOn ? data.unfolded : data.tree));
  tree.tools.append(unfold || "");
  const reveal = (place) => {
    if (unfold?.control.checked) unfold.control.click();
    tree.reveal(place);
  };
  const chart = icicle(data.tree, reveal);
  const points = data.roofline && roofline(data.roofline, reveal);
  const peak = memory && [
    ranking([{ ...memory.peak, name: `on ${memory.device}, in ${memory.peak.name}` }]),
    element("p", { class: "hint" }, "At that moment, these held it:"),
    ranking(memory.holders),
  ];
  return [
    chart && section("step", "Where the time goes", null, chart),
    side(
      gains?.length > 0 && section("gains", "Most time to gain", "A range's own time, less what its matmuls need at the peak.", ranking(gains, reveal)),
      selfTimes?.length > 0 && section("self", "Largest self times", !gains && "With --costs, this names the lines too.", ranking(selfTimes, reveal)),
      peak && section("peak", "The peak of memory", null, peak),
      outside.length > 0 && section("outside", "Most of the time outside ranges", "By samples of the stack.", ranking(outside)),
    ),
    section("ranges", "All ranges", null, data.tree.nodes.length ? tree.element : "No range was timed."),
    side(
      points && section("roofline", "Roofline", "Each range with matmuls of its own. A larger dot takes more time.", points),
      memory?.levels.length > 0 && section("memory", "Memory over a step", "All tensors, the older ones too.", memoryChart(memory)),
    ),
    notes(data.notes),
  ];
}

const data = JSON.parse(document.getElementById("data").textContent);
const facts = element("p", { class: "facts" }, data.facts.map((fact) => element("span", {}, fact)));
document.querySelector("main").append(
  element(
    "div",
    {},
    element("header", {}, element("h1", {}, data.title), !data.owner && facts),
    data.hints?.map((hint) => element("p", { class: "hint" }, hint)),
    data.changes && changesOf(data.changes),
    data.ranks && ranksOf(data.ranks),
    data.owner && element("header", { class: "owner" }, element("h2", {}, data.owner), facts),
    recordOf(data),
  ),
);
