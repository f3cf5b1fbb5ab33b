// A table of nested rows that can be opened, searched and sorted. Only the rows that show are ever built.

const AT_A_TIME = 150;
// Columns that are at least this spare make way until all are asked for. Less spare ones do on a narrow page.
const MINOR = 2;
const SPARE = ["calls", "self", "of limit", "ranks"];
// On a phone, these leave their room to the verdict and the slowest rank.
const TIGHT = ["A", "B", "min", "median"];

class Tree {
  // `entries` are those of the lists that lead to its rows. Their texts can be searched for too.
  constructor({ title, columns, nodes, unfolded, levelsKept }, entries) {
    this.entries = new Map();
    for (const entry of entries.filter((each) => each?.place)) {
      const { path } = entry.place.reduce((around, index) => around.inside[index], { inside: nodes });
      this.entries.set(path, [...(this.entries.get(path) ?? []), { remark: "", name: "", ...entry }]);
    }
    const label = title.toLowerCase();
    const depthOpen = nodes.length === 1 || levelsKept > 1 ? levelsKept : 0;
    Object.assign(this, { depthOpen, allColumns: columns, query: new Query(""), order: null });
    this.table = element("table", { role: "treegrid", "aria-label": label, onkeydown: (event) => this.onKey(event) });
    this.status = element("p", { class: "hint", role: "status" });
    this.elsewhere = element("div", { class: "elsewhere" });
    this.scroll = element("div", { class: "scroll" }, this.table);
    const search = element("input", {
      type: "search",
      placeholder: "Search",
      "aria-label": `Search ${label}`,
      oninput: () => this.search(search.value),
    });
    this.searchBox = search;
    const allColumns = checkbox("All columns", (isOn) => this.showAllColumns(isOn));
    this.unfold = unfolded.length > 0 && checkbox("Each numbered layer", (isOn) => this.show(isOn ? unfolded : nodes));
    const tools = element("div", { class: "tools" }, search, allColumns, this.unfold);
    this.element = element("div", {}, tools, element("div", { class: "results" }, this.status, this.elsewhere), this.scroll);
    this.show(nodes);
  }

  showAllColumns(isOn) {
    this.table.classList.toggle("all", isOn);
    if (this.order && !this.table.querySelector("[aria-sort]").offsetParent) {
      this.order = null;
      this.draw();
    }
  }

  // What was open stays open, in each of its numbered layers.
  show(nodes) {
    const openRows = [...(this.rows?.values() ?? [])].filter(({ isOpen }) => isOpen);
    const wasOpen = [...new Set(openRows.map(({ node }) => likeness(node)))];
    this.nodes = nodes;
    const filled = (index) => (node) => node.texts[index] || node.inside?.some(filled(index));
    this.columns = [...this.allColumns.entries()].filter(([index]) => nodes.some(filled(index)));
    this.search(this.searchBox.value);
    const open = (node) => {
      if (node.inside && wasOpen.some((path) => `${path}/`.startsWith(`${likeness(node)}/`))) this.keptOpen.add(node);
      node.inside?.forEach(open);
    };
    if (wasOpen.length && !this.query.text) {
      nodes.forEach(open);
      this.draw();
    }
  }

  // A row shows if it matches, or a row inside it does. The rows that lead to a match are open.
  search(text) {
    const query = (this.query = new Query(text));
    Object.assign(this, { toggled: new Map(), limits: new Map(), leading: new Set(), matches: new Set(), keptOpen: new Set() });
    Object.assign(this, { chosen: null, lines: new Map() });
    const isInCell = (cell, index) => (this.allColumns[index].isText ? query.isIn(cell) : query.is(cell));
    const visit = (node, isInPathAbove) => {
      const paths = [node.path, ...(node.aliases ?? [])];
      const isInPath = paths.some((path) => query.isIn(path));
      const entries = paths.flatMap((path) => this.entries.get(path) ?? []).filter((entry) => query.isInEntry(entry, paths));
      if (node.kernels?.some((kernel) => query.isInKernel(kernel))) this.toggled.set(node, true);
      else this.lines.set(node, entries.map(({ lines }) => lines).find((lines) => query.isInLines(lines)));
      const isInRow = [node.name, ...(node.marks ?? [])].some((each) => query.isIn(each)) || node.texts.some(isInCell);
      if (this.toggled.has(node) || entries.length || isInRow || (isInPath && !isInPathAbove)) this.matches.add(node);
      if ((node.inside ?? []).filter((each) => visit(each, isInPath)).length) this.leading.add(node);
      return this.matches.has(node) || this.leading.has(node);
    };
    if (query.text) for (const node of this.nodes) visit(node, false);
    const places = query.text && !this.matches.size ? query.places() : [];
    const others = places.length ? `. Elsewhere on the page: ${places.length.toLocaleString("en")}` : "";
    this.status.textContent = query.text && `Rows that match: ${this.matches.size.toLocaleString("en")}${others}`;
    this.elsewhere.replaceChildren(...linksTo(places));
    this.draw();
  }

  isOpen(node, depth) {
    const isOpenAtFirst = this.query.text ? this.leading.has(node) : this.keptOpen.has(node) || (depth < this.depthOpen && Boolean(node.inside));
    return this.toggled.get(node) ?? isOpenAtFirst;
  }

  // Opens one row, and marks it. The rows around it show only their ranges.
  reveal(place, lines = []) {
    if (this.unfold?.control?.checked) this.unfold.control.click();
    this.searchBox.value = "";
    this.search("");
    let node = { inside: this.nodes };
    for (const index of place) {
      const siblings = node.inside;
      node = siblings[index];
      this.limits.set(siblings, Math.max(AT_A_TIME, this.sorted(siblings).indexOf(node) + 1));
      this.keptOpen.add(node);
    }
    this.chosen = node;
    this.toggled.set(node, true);
    this.lines.set(node, lines);
    this.draw(node);
    document.activeElement.scrollIntoView({ block: "center" });
  }

  // The names stay at the left edge, so a browser may think that a column under them is in view.
  scrollTo(heading) {
    if (!heading) return void (this.scroll.scrollLeft = 0);
    const [names, column, frame] = [this.table.querySelector("th"), heading, this.scroll].map((each) => each.getBoundingClientRect());
    if (column.left === names.left) this.scroll.scrollLeft = 0;
    else this.scroll.scrollLeft += Math.min(column.left - names.right, Math.max(column.right - frame.right, 0));
  }

  sorted(nodes) {
    if (!this.order) return nodes;
    const { index, sign } = this.order;
    const text = (node) => (index < 0 ? node.name : node.texts[index]);
    const number = (node) => node.numbers[index] ?? -Number.MAX_VALUE;
    const isText = index < 0 || this.allColumns[index].isText;
    const compare = (a, b) => (isText ? text(a).localeCompare(text(b), "en", { numeric: true }) : number(b) - number(a));
    return [...nodes].sort((a, b) => sign * compare(a, b));
  }

  // A click sorts, a second one turns the order round, and a third goes back to the order of the calls.
  sortBy(index) {
    const sign = this.order?.index === index ? this.order.sign - 2 : 1;
    this.order = sign < -1 ? null : { index, sign };
    this.draw();
    const button = this.table.querySelector(`[data-column="${index}"]`);
    button.focus();
    this.scrollTo(button.parentNode);
  }

  classOf({ title, isText, spare }) {
    const hasMeans = this.allColumns.some((each) => each.title === "mean" && !each.spare);
    const isSpare = spare || SPARE.includes(title) || (title === "total" && hasMeans);
    const room = spare >= MINOR ? "minor" : isSpare ? "spare" : TIGHT.includes(title) ? "tight" : "";
    return `${isText ? "words" : "number"} ${room} ${title === "why" ? "why" : ""}`;
  }

  draw(focused) {
    const heading = (index, column) => {
      const direction = this.order?.index === index && (this.order.sign > 0 === column.isText ? "ascending" : "descending");
      const handlers = {
        onclick: () => this.sortBy(index),
        onfocus: ({ target }) => target.matches(":focus-visible") && this.scrollTo(target.parentNode),
        onblur: ({ relatedTarget }) => relatedTarget?.dataset.column || this.scrollTo(this.table.querySelector("[aria-sort]")),
      };
      const button = element("button", { "data-column": index, ...handlers }, column.title);
      return element("th", { scope: "col", class: this.classOf(column), "aria-sort": direction }, button);
    };
    this.rows = new Map();
    const body = element("tbody", {}, this.rowsOf(this.nodes, 0, null, !this.query.text));
    const headings = [heading(-1, { title: "range", isText: true }), this.columns.map(([index, column]) => heading(index, column))];
    this.table.replaceChildren(element("thead", {}, element("tr", {}, headings)), body);
    const rows = [...this.rows.keys()];
    const row = rows.find((each) => this.rows.get(each).node === focused);
    if (row) focusOnly(rows, row);
    else if (rows.length) rows[0].tabIndex = 0;
  }

  rowsOf(nodes, depth, parent, showsAll) {
    const shown = this.sorted(nodes).filter((node) => showsAll || this.matches.has(node) || this.leading.has(node));
    const limit = this.limits.get(nodes) ?? AT_A_TIME;
    const rows = shown.slice(0, limit).map((node) => {
      const isOpen = this.isOpen(node, depth);
      const row = this.rowOf(node, depth, isOpen);
      this.rows.set(row, { node, parent, isOpen });
      const lines = this.lines.get(node)?.length > 0 && this.wide(depth + 1, element("div", { class: "lines" }, sourceLines(this.lines.get(node))));
      if (!isOpen) return [row, this.query.text && lines];
      const showsInside = showsAll || !this.leading.has(node);
      const inside = this.rowsOf(node.inside ?? [], depth + 1, node, showsInside);
      const isAsked = this.toggled.get(node) && node.kernels;
      return [row, lines, isAsked && this.wide(depth + 1, kernelTable(node.kernels, (kernel) => this.query.isInKernel(kernel))), inside];
    });
    const more = () => {
      this.limits.set(nodes, 4 * limit);
      this.draw(shown[limit]);
    };
    const rest = `Show more of the other ${(shown.length - limit).toLocaleString("en")}`;
    return [rows, shown.length > limit && this.wide(depth, element("button", { class: "link", onclick: more }, rest))];
  }

  wide(depth, child) {
    const cell = element("td", { colspan: this.columns.length + 1, style: `--depth: ${depth}`, class: "wide" }, child);
    return element("tr", {}, cell);
  }

  rowOf(node, depth, isOpen) {
    const canOpen = Boolean(node.inside?.length || node.kernels);
    const [stem, merged] = node.name.split(/( \([\d,]+ merged\))$/);
    const name = element(
      "th",
      { scope: "row", style: `--depth: ${depth}`, title: node.name },
      element("span", { class: this.matches.has(node) ? "name match" : "name" }, element("bdi", { dir: "ltr" }, stem, merged && element("span", { class: "merged" }, merged))),
      node.spread && spreadBar(node.spread),
      node.marks?.map((mark) => element("span", { class: "mark" }, mark)),
    );
    const cells = this.columns.map(([index, column]) => {
      const { title } = column;
      const text = node.texts[index];
      const bar = title === "share" && `--share: ${100 * (node.numbers[index] ?? 0)}%`;
      const shown = title === "bound" && BOUNDS.includes(text) ? badge(text) : text;
      return element("td", { class: this.classOf(column), style: bar, "data-verdict": title === "verdict" && text }, shown);
    });
    const state = { "aria-level": depth + 1, "aria-expanded": canOpen && String(isOpen), "aria-selected": node === this.chosen && "true", tabindex: -1 };
    return element("tr", { ...state, onclick: (event) => canOpen && !isSelecting(event) && this.toggle(node, isOpen) }, name, cells);
  }

  // A row that was open from the start has yet to show its kernels.
  toggle(node, isOpen) {
    this.toggled.set(node, !isOpen || Boolean(node.kernels && !this.toggled.has(node)));
    this.draw(node);
  }

  onKey(event) {
    const { node, parent, isOpen } = this.rows.get(event.target) ?? {};
    if (!node) return;
    if (["Enter", " "].includes(event.key)) event.target.click();
    else if (event.key === "ArrowRight" || (event.key === "ArrowLeft" && isOpen)) {
      this.toggled.set(node, event.key === "ArrowRight");
      this.draw(node);
    } else if (event.key === "ArrowLeft") this.draw(parent ?? node);
    else return moveFocus(event, [...this.rows.keys()], { ArrowDown: 1, ArrowUp: -1 });
    event.preventDefault();
  }
}

// Whether the click has ended a selection of the row's text. A key's click has no `detail`.
function isSelecting(event) {
  const selection = getSelection();
  return event.detail > 0 && !selection.isCollapsed && event.currentTarget.contains(selection.anchorNode);
}

// Folded and unfolded paths spell their names differently, but end alike.
function likeness({ path }) {
  const last = (name) => name.replace(/ \((backward|recompute)\)$/, "").replace(/\d+/g, "*").split(".").at(-1);
  return path.split("/").map(last).join("/");
}

function checkbox(label, changed) {
  const box = element("input", { type: "checkbox", onchange: () => changed(box.checked) });
  return element("label", {}, box, label);
}

function kernelTable(kernels, isHit) {
  const titles = ["time", "count", "FLOPs", "bytes"].map((title) => element("th", { class: "number" }, title));
  const rows = kernels.map(({ name, amounts, detail, lines }, index) =>
    element(
      "tr",
      { class: isHit(kernels[index]) && "hit" },
      amounts.map((amount) => element("td", { class: "number" }, amount)),
      element("td", { class: "what" }, element("code", {}, name), " ", element("span", { class: "hint" }, detail), sourceLines(lines)),
    ),
  );
  const head = element("tr", {}, titles, element("th", { class: "words" }, "its own kernels, in one call"));
  return element("table", { class: "kernels" }, element("thead", {}, head), element("tbody", {}, rows));
}

function spreadBar([least, median, most]) {
  const style = `--least: ${100 * least}%; --median: ${100 * median}%; --most: ${100 * most}%`;
  return element("span", { class: "spread", style, "aria-hidden": "true" });
}
