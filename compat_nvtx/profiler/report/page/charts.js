// The icicle chart of a step, the roofline plot, and the memory over a step.

const ROW_HEIGHT = 24;
const MAX_DEPTH = 10;
const NARROWEST = 0.002;

// The split of a GPU's step as one bar, and under its idle part the ranges that the host was in.
function splitChart({ split, idle }) {
  const whole = split.reduce((sum, [, time]) => sum + time, 0) || 1;
  const colours = { compute: "compute", communication: "communication", copies: "transfer", idle: "host" };
  const percent = (time) => `${((100 * time) / whole).toFixed(0)}%`;
  const bar = (parts, start, row) =>
    parts.map(([name, time], index) => {
      const left = start + parts.slice(0, index).reduce((sum, [, each]) => sum + each, 0);
      const style = `left: ${(100 * left) / whole}%; width: ${(100 * time) / whole}%; top: ${ROW_HEIGHT * row}px`;
      const attributes = { style, class: row ? "plain" : colours[name], title: `${name}: ${percent(time)}`, tabindex: -1 };
      return time / whole >= NARROWEST && element("button", attributes, name, " ", element("small", {}, percent(time)));
    });
  const boxes = [bar(split, 0, 0), bar(idle, whole - split.at(-1)[1], 1)];
  return element("div", { class: "icicle split", style: `height: ${2 * ROW_HEIGHT}px` }, boxes);
}

function icicle(tree, reveal) {
  const { nodes } = tree;
  const columns = tree.columns.map((column) => column.title);
  const total = (list = []) => list.reduce((sum, node) => sum + (node.size ?? 0), 0);
  const root = { name: "all ranges", size: total(nodes), inside: nodes };
  const textOf = (node, title) => node.texts?.[columns.indexOf(title)];
  const chart = element("div", { class: "icicle", role: "group", "aria-label": "Icicle chart" });
  const caption = element("p", { class: "caption", "aria-live": "polite" });
  chart.addEventListener("keydown", (event) =>
    moveFocus(event, [...chart.children], { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }),
  );

  // A way is a list of nodes, from the root on.
  function describe(way) {
    const node = way.at(-1);
    if (node === root) return caption.replaceChildren(element("span", { class: "hint" }, "Shares are of all ranges. Choose one to zoom in."));
    const place = way.slice(1).map((each, depth) => way[depth].inside.indexOf(each));
    const mean = textOf(node, "mean");
    const parts = [`${((100 * node.size) / root.size).toFixed(1)}% of all`, mean && mean !== "-" && `${mean} a call`];
    caption.replaceChildren(
      element("b", {}, breakable(way.slice(1).map((each) => each.name).join("/"))),
      ` ${parts.filter(Boolean).join(", ")} `,
      element("button", { class: "link", onclick: () => reveal(place) }, "Show in the table"),
    );
  }

  function box(way, left, width) {
    const node = way.at(-1);
    const style = `left: ${100 * left}%; width: ${100 * width}%; top: ${ROW_HEIGHT * (way.length - 1)}px`;
    const share = `${((100 * node.size) / root.size).toFixed(0)}%`;
    const kind = columns.includes("bound") || node === root ? boundClass(textOf(node, "bound")) : `level${way.length % 3}`;
    const handlers = { onclick: () => draw(way, true), onfocus: () => describe(way) };
    const names = { title: `${node.name}: ${share}`, "aria-label": `${node.name}: ${share}` };
    const label = width > 0.025 && [node.name, " ", element("small", {}, share)];
    return element("button", { style, class: kind, tabindex: -1, ...names, ...handlers }, label);
  }

  function* boxesIn(way, left, width, depthLeft) {
    const { inside = [], size } = way.at(-1);
    const scale = width / Math.max(size, total(inside));  // ranges that overlap can add up to more
    for (const node of depthLeft ? inside : []) {
      const own = (node.size ?? 0) * scale;
      if (own >= NARROWEST) {
        yield box([...way, node], left, own);
        yield* boxesIn([...way, node], left, own, depthLeft - 1);
      }
      left += own;
    }
  }

  function draw(way, takesFocus) {
    const boxes = [...way.map((_, depth) => box(way.slice(0, depth + 1), 0, 1)), ...boxesIn(way, 0, 1, MAX_DEPTH)];
    chart.replaceChildren(...boxes);
    chart.style.height = `${ROW_HEIGHT + Math.max(...boxes.map((each) => parseInt(each.style.top)))}px`;
    boxes[way.length - 1].tabIndex = 0;
    if (takesFocus) boxes[way.length - 1].focus();
    describe(way);
  }

  draw([root], false);
  const boundsIn = (node) => [textOf(node, "bound"), ...(node.inside ?? []).flatMap(boundsIn)];
  const colours = columns.includes("bound") && legend(nodes.flatMap(boundsIn));
  return root.size > 0 && [chart, element("div", { class: "under" }, caption, colours)];
}

const PLOT = { width: 480, height: 300, left: 58, right: 468, top: 22, bottom: 246 };
const LINE = 12;
const NAMED_DOTS = 5;

function scaled(value, step, units) {
  const power = Math.max(0, Math.min(Math.floor(Math.log(value) / Math.log(step) + 1e-9), units.length - 1));
  return `${Number((value / step ** power).toPrecision(3))}${units[power]}`;
}

const si = (value) => scaled(value, 1000, ["", " k", " M", " G", " T", " P"]);
const inBytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);

function plot(label, xTitle, yTicks, ...shapes) {
  const grid = yTicks.map(([y, text]) => [
    element("line", { x1: PLOT.left, x2: PLOT.right, y1: y, y2: y, class: "grid" }),
    element("text", { x: PLOT.left - 6, y: y + 4, "text-anchor": "end" }, text),
  ]);
  const title = element("text", { x: (PLOT.left + PLOT.right) / 2, y: PLOT.height - 6, "text-anchor": "middle" }, xTitle);
  const frame = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "group", "aria-label": label };
  return element("svg", frame, grid, title, shapes);
}

// From the power of ten below the values to the one above them.
function logAxis(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values) / 1.3));
  const high = Math.ceil(Math.log10(Math.max(...values) * 1.3));
  const at = (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low);
  const ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  return { at, ticks, low: 10 ** low, high: 10 ** high };
}

function roofline({ points, peaks: { bytes, ...speeds } }, reveal) {
  if (!points.length) return null;
  const roofs = bytes ? Object.entries(speeds) : [];
  const intensity = (point) => point.flops / point.bytes;
  const x = logAxis([...points.map(intensity), ...roofs.map(([, speed]) => speed / bytes)], PLOT.left, PLOT.right);
  const y = logAxis([...points.map((each) => each.flops), ...Object.values(speeds)], PLOT.bottom, PLOT.top);
  const start = Math.max(x.low, y.low / bytes);
  let below = Infinity;  // labels of peaks that lie close together move up
  const lines = roofs.sort(([, a], [, b]) => a - b).map(([dtype, speed]) => {
    const corners = [[start, start * bytes], [speed / bytes, speed], [x.high, speed]];
    const label = { x: PLOT.right, y: (below = Math.min(y.at(speed) - 6, below - LINE)), "text-anchor": "end" };
    return [
      element("path", { d: `M${corners.map(([a, b]) => `${x.at(a)},${y.at(b)}`).join("L")}`, class: "roof" }),
      element("text", label, `${dtype} peak`),
    ];
  });
  const caption = element("p", { class: "caption", "aria-live": "polite" }, "Point at a range, or choose it to see its kernels.");
  const circles = points.map((point, index) => {
    const text = `${point.name}: ${si(point.flops)} FLOP/s, at ${Number(intensity(point).toPrecision(3))} FLOPs a byte`;
    const describe = () => caption.replaceChildren(element("span", {}, breakable(text)));
    return element("circle", {
      cx: x.at(intensity(point)),
      cy: y.at(point.flops),
      r: 3.5 + 7 * Math.sqrt(point.time / points[0].time),
      class: boundClass(point.bound),
      role: "button",
      "aria-label": text,
      tabindex: index ? -1 : 0,
      onmouseenter: describe,
      onfocus: describe,
      onclick: () => reveal(point.place),
      onkeydown: (event) =>
        event.key === "Enter" ? reveal(point.place) : moveFocus(event, circles, { ArrowRight: 1, ArrowLeft: -1 }),
    });
  });
  const named = points.slice(0, NAMED_DOTS);
  const numbers = numbersBeside(named.map((point) => [x.at(intensity(point)), y.at(point.flops)]));
  const names = named.map(({ name, place }) => element("li", {}, element("button", { class: "link", onclick: () => reveal(place) }, breakable(name))));
  const key = [legend(points.map(({ bound }) => bound)), element("ol", { class: "dots" }, names)];
  const xTicks = x.ticks.map((tick) => element("text", { x: x.at(tick), y: PLOT.bottom + 16, "text-anchor": "middle" }, si(tick)));
  const yTitle = element("text", { x: PLOT.left - 6, y: 10, "text-anchor": "end" }, "FLOP/s");
  const yTicks = y.ticks.map((tick) => [y.at(tick), si(tick)]);
  return [plot("Roofline plot", "FLOPs for each byte moved", yTicks, xTicks, yTitle, lines, circles, numbers), caption, key];
}

// Dots that lie on one another share a label.
function numbersBeside(places) {
  const labels = [];
  for (const [index, [x, y]] of places.entries()) {
    const near = labels.find((label) => Math.abs(label.x - x) < 5 * LINE && Math.abs(label.y - y) < LINE);
    if (near) near.numbers.push(index + 1);
    else labels.push({ x, y, numbers: [index + 1] });
  }
  return labels.map(({ x, y, numbers }) => element("text", { x, y: y + 2 * LINE, "text-anchor": "middle", class: "dot" }, numbers.join(", ")));
}

// Steps of equal width, with a caption that follows the pointer and the arrow keys.
function levelChart({ label, xTitle, sizes, lower, describe, xTicks, extras }) {
  const most = Math.max(...sizes, 1);
  const step = 2 ** Math.ceil(Math.log2(most / 4));
  const top = step * Math.ceil(most / step);
  const width = (PLOT.right - PLOT.left) / sizes.length;
  const x = (index) => PLOT.left + index * width;
  const y = (size) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * Math.max(size, 0)) / top;
  const area = (values) => {
    const outline = values.map((size, index) => `V${y(size)}H${x(index + 1)}`).join("");
    return element("path", { d: `M${PLOT.left},${PLOT.bottom}${outline}V${PLOT.bottom}Z`, class: "area" });
  };
  const peak = Math.max(sizes.indexOf(most), 0);
  const caption = element("p", { class: "caption", "aria-live": "polite" }, breakable(`The most: ${describe(peak)}`));
  const columns = sizes.map((_, index) => {
    const show = () => caption.replaceChildren(element("span", {}, breakable(describe(index))));
    const place = { x: x(index), width, y: PLOT.top, height: PLOT.bottom - PLOT.top };
    const handlers = { onmouseenter: show, onfocus: show, onkeydown: (event) => moveFocus(event, columns, { ArrowRight: 1, ArrowLeft: -1 }) };
    return element("rect", { ...place, ...handlers, class: "column", tabindex: index === peak ? 0 : -1, "aria-label": describe(index) });
  });
  const mark = element("circle", { cx: x(peak + 0.5), cy: y(most), r: 4, class: "memory" });
  const yTicks = Array.from({ length: top / step + 1 }, (_, index) => [y(index * step), inBytes(index * step)]);
  const anchors = ["start", "middle", "end"];
  const ticks = xTicks.map((text, index) => element("text", { x: x((index * sizes.length) / 2), y: PLOT.bottom + 32, "text-anchor": anchors[index] }, text));
  return [plot(label, xTitle, yTicks, area(sizes), lower && area(lower), extras?.(x), ticks, mark, columns), caption];
}

function memoryChart({ levels, milliseconds }) {
  // Under the chart stands each outermost range that has room for its name.
  const starts = [...levels.keys()].filter((index) => levels[index][1] !== levels[index - 1]?.[1]);
  const names = (x) =>
    starts.map((start, number) => {
      const [end, name] = [starts[number + 1] ?? levels.length, levels[start][1]];
      return x(end) - x(start) > 6.2 * name.length && [
        element("line", { x1: x(start) + 1, x2: x(end) - 1, y1: PLOT.bottom + 4, y2: PLOT.bottom + 4, class: "roof" }),
        element("text", { x: x((start + end) / 2), y: PLOT.bottom + 17, "text-anchor": "middle" }, name),
      ];
    });
  return levelChart({
    label: "Memory over a step",
    xTitle: "the measured step, by the host's clock",
    sizes: levels.map(([size]) => size),
    describe: (index) => `${inBytes(levels[index][0])} in ${levels[index][2]}`,
    xTicks: milliseconds ? [0, 0.5, 1].map((part) => `${Number((part * milliseconds).toPrecision(3))} ms`) : [],
    extras: names,
  });
}

function runChart({ levels }) {
  const describe = (index) => {
    const [step, atStart, highest] = levels[index];
    return `${inBytes(highest)} in step ${step}, which began with ${inBytes(atStart)}`;
  };
  return levelChart({
    label: "Memory over the run",
    xTitle: "step",
    sizes: levels.map(([, , highest]) => highest),
    lower: levels.map(([, atStart]) => atStart),
    describe,
    xTicks: [levels[0], levels[levels.length >> 1], levels.at(-1)].map(([step]) => String(step)),
  });
}
