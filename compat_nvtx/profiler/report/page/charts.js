// The icicle chart of a step, the roofline plot, and the memory over a step.

const ROW_HEIGHT = 24;
const MAX_DEPTH = 10;
const NARROWEST = 0.002;

// The split of a GPU's step as one bar, and under its idle part the ranges that the host was in.
function splitChart({ split, idle }) {
  const whole = split.reduce((sum, [, time]) => sum + time, 0) || 1;
  const colours = { compute: "compute", communication: "communication", copies: "memory", idle: "host" };
  const percent = (time) => `${((100 * time) / whole).toFixed(0)}%`;
  const bar = (parts, start, row) =>
    parts.map(([name, time], index) => {
      const left = start + parts.slice(0, index).reduce((sum, [, each]) => sum + each, 0);
      const style = `left: ${(100 * left) / whole}%; width: ${(100 * time) / whole}%; top: ${ROW_HEIGHT * row}px`;
      const attributes = { style, class: row ? "plain" : colours[name], title: `${name}: ${percent(time)}` };
      return time / whole >= NARROWEST && element("div", attributes, time / whole > 0.025 && [name, " ", element("small", {}, percent(time))]);
    });
  const boxes = [bar(split, 0, 0), bar(idle, whole - split.at(-1)[1], 1)];
  const key = split.map(([name, time]) => [element("span", { class: `badge ${colours[name]}` }, `${name} ${percent(time)}`), " "]);
  const chart = element("div", { class: "icicle split", style: `height: ${2 * ROW_HEIGHT}px` }, boxes);
  return [chart, element("p", { class: "hint under" }, element("span", {}, key))];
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
  const power = Math.max(0, Math.min(Math.floor(Math.log(Math.abs(value) / 999.5) / Math.log(step)) + 1, units.length - 1));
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
  const isPartial = (point) => point.lacksFlops || point.lacksBytes;
  const x = logAxis([...points.map(intensity), ...roofs.map(([, speed]) => speed / bytes)], PLOT.left, PLOT.right);
  const y = logAxis([...points.map((each) => each.flops), ...Object.values(speeds)], PLOT.bottom, PLOT.top);
  const start = Math.max(x.low, y.low / bytes);
  let below = Infinity;  // labels of peaks that lie close together move up
  const labelled = [];  // circles that cover those labels
  const lines = roofs.sort(([, a], [, b]) => a - b).map(([dtype, speed]) => {
    const corners = [[start, start * bytes], [speed / bytes, speed], [x.high, speed]];
    const label = { x: PLOT.right, y: (below = Math.min(y.at(speed) - 6, below - LINE)), "text-anchor": "end" };
    for (let left = 0; left < 6.2 * `${dtype} peak`.length; left += LINE / 2) labelled.push([label.x - left, label.y - 4, 6]);
    return [
      element("path", { d: `M${corners.map(([a, b]) => `${x.at(a)},${y.at(b)}`).join("L")}`, class: "roof" }),
      element("text", label, `${dtype} peak`),
    ];
  });
  const caption = element("p", { class: "caption", "aria-live": "polite" }, "Point at a range, or choose it to see its kernels.");
  const circles = points.map((point, index) => {
    const limit = point.lacksFlops ? (point.lacksBytes ? "perhaps " : "at least ") : point.lacksBytes ? "at most " : "";
    const speed = `${point.lacksFlops ? "at least " : ""}${si(point.flops)} FLOP/s`;
    const text = `${point.name}: ${speed}, with ${limit}${Number(intensity(point).toPrecision(3))} FLOPs a byte`;
    const describe = () => caption.replaceChildren(element("span", {}, breakable(text)));
    return element("circle", {
      cx: x.at(intensity(point)),
      cy: y.at(point.flops),
      r: 3.5 + 7 * Math.sqrt(point.time / points[0].time),
      class: `${boundClass(point.bound)} ${isPartial(point) ? "partial" : ""}`,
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
  const numbers = numbersBeside(circles.map((each) => ["cx", "cy", "r"].map((name) => Number(each.getAttribute(name)))), named.length, labelled);
  const names = named.map(({ name, place }) => element("li", {}, element("button", { class: "link", onclick: () => reveal(place) }, breakable(name))));
  const partial = points.some(isPartial) && element("p", { class: "hint" }, "A dashed dot is a lower bound: some of its FLOPs or bytes are not known.");
  const key = [legend(points.map(({ bound }) => bound)), partial, element("ol", { class: "dots" }, names)];
  const xTicks = x.ticks.map((tick) => element("text", { x: x.at(tick), y: PLOT.bottom + 16, "text-anchor": "middle" }, si(tick)));
  const yTitle = element("text", { x: PLOT.left - 6, y: 10, "text-anchor": "end" }, "FLOP/s");
  const yTicks = y.ticks.map((tick) => [y.at(tick), si(tick)]);
  return [plot("Roofline plot", "FLOPs for each byte moved", yTicks, xTicks, yTitle, lines, circles, numbers), caption, key];
}

// Each of the first dots gets its number at the nearest free spot, and a line from there to its centre.
function numbersBeside(dots, count, labelled) {
  const taken = [...dots, ...labelled];
  const isFree = ([x, y]) =>
    x > PLOT.left + 6 && x < PLOT.right - 6 && y > PLOT.top && y < PLOT.bottom - 6 && taken.every(([a, b, r]) => Math.hypot(x - a, y - b) > r + 8);
  const turns = [2, 1, 3, 0, 4, 5, 7, 6].map((eighth) => (eighth * Math.PI) / 4);
  return dots.slice(0, count).map(([x, y, r], index) => {
    const spots = [12, 24, 36, 52, 72].flatMap((far) => turns.map((turn) => [x + (r + far) * Math.cos(turn), y + (r + far) * Math.sin(turn)]));
    const [a, b] = spots.find(isFree) ?? spots[index];
    taken.push([a, b, 8]);
    const short = 1 - 7 / Math.hypot(a - x, b - y);
    return [
      element("line", { x1: x, y1: y, x2: x + (a - x) * short, y2: y + (b - y) * short, class: "leader" }),
      element("text", { x: a, y: b + 4, "text-anchor": "middle", class: "dot" }, String(index + 1)),
    ];
  });
}

// Levels between `edges` on a linear axis, with a caption that follows the pointer and the arrow keys.
function levelChart({ label, xTitle, edges, sizes, lower, describe, peak, ofPeak, xTicks, extras }) {
  const most = Math.max(...sizes, 1);
  const step = Math.max(2 ** Math.ceil(Math.log2(most / 4)), 1);
  const top = step * Math.ceil(most / step);
  const at = (value) => PLOT.left + ((PLOT.right - PLOT.left) * (value - edges[0])) / (edges.at(-1) - edges[0]);
  const x = (index) => at(edges[index]);
  const y = (size) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * Math.max(size, 0)) / top;
  const area = (values) => {
    const outline = values.map((size, index) => `V${y(size)}H${x(index + 1)}`).join("");
    return element("path", { d: `M${PLOT.left},${PLOT.bottom}${outline}V${PLOT.bottom}Z`, class: "area" });
  };
  const caption = element("p", { class: "caption", "aria-live": "polite" }, breakable(ofPeak));
  const columns = sizes.map((_, index) => {
    const show = () => caption.replaceChildren(element("span", {}, breakable(describe(index))));
    const place = { x: x(index), width: x(index + 1) - x(index), y: PLOT.top, height: PLOT.bottom - PLOT.top };
    const handlers = { onmouseenter: show, onfocus: show, onkeydown: (event) => moveFocus(event, columns, { ArrowRight: 1, ArrowLeft: -1 }) };
    return element("rect", { ...place, ...handlers, class: "column", tabindex: index === peak ? 0 : -1, "aria-label": describe(index) });
  });
  const mark = element("circle", { cx: at(edges[peak] + 0.5), cy: y(sizes[peak]), r: 4, class: "memory" });
  const yTicks = Array.from({ length: top / step + 1 }, (_, index) => [y(index * step), inBytes(index * step)]);
  const anchors = ["start", "middle", "end"];
  const ticks = xTicks.map(([value, text], index) => element("text", { x: at(value), y: PLOT.bottom + (extras ? 32 : 16), class: "tick", "text-anchor": anchors[index] }, text));
  return [plot(label, xTitle, yTicks, area(sizes), lower && area(lower), extras?.(x), ticks, mark, columns), caption];
}

// In the words of the summary.
function peakInWords({ size, step, name, isLowerBound }) {
  return `${isLowerBound ? "at least " : ""}${inBytes(size)}${step === null ? "" : ` in step ${step.toLocaleString("en")}`}, in ${name}`;
}

function memoryChart({ levels, milliseconds, peak }) {
  const sizes = levels.map(([size]) => size);
  const most = Math.max(...sizes);
  const highest = Math.max(levels.findIndex(([size, , name]) => size === most && name === peak.name), sizes.indexOf(most));
  const whose = most === peak.size ? "The peak:" : `This step reaches ${inBytes(most)}. The peak of the run:`;
  // Under the chart stands each outermost range that has room for its name.
  const starts = [...levels.keys()].filter((index) => levels[index][1] !== levels[index - 1]?.[1]);
  const names = (x) =>
    starts.map((start, number) => {
      const [end, name] = [starts[number + 1] ?? levels.length, levels[start][1]];
      return x(end) - x(start) > 6.2 * name.length && [
        element("line", { x1: x(start) + 1, x2: x(end) - 1, y1: PLOT.bottom + 4, y2: PLOT.bottom + 4, class: "roof" }),
        element("text", { x: (x(start) + x(end)) / 2, y: PLOT.bottom + 17, "text-anchor": "middle" }, name),
      ];
    });
  return levelChart({
    label: "Memory over a step",
    xTitle: "the measured step, by the host's clock",
    edges: [...levels.keys(), levels.length],
    sizes,
    peak: highest,
    ofPeak: `${whose} ${peakInWords(peak)}`,
    describe: (index) => `${inBytes(levels[index][0])} in ${levels[index][2]}`,
    xTicks: milliseconds ? [0, 0.5, 1].map((part) => [part * levels.length, `${Number((part * milliseconds).toPrecision(3))} ms`]) : [],
    extras: names,
  });
}

// A long run keeps only some levels. Each stands for the steps up to the next one.
function runChart({ levels, peak }) {
  const edges = [...levels.map(([step]) => step), levels.at(-1)[0] + 1];
  const sizes = levels.map(([, , highest]) => highest);
  const describe = (index) => {
    const [step, atStart, highest] = levels[index];
    const steps = edges[index + 1] - step > 1 ? `steps ${step} to ${edges[index + 1] - 1}` : `step ${step}`;
    return `${inBytes(highest)} in ${steps}, which began with ${inBytes(atStart)}`;
  };
  const [first, last] = [edges[0], edges.at(-2)];
  return levelChart({
    label: "Memory over the run",
    xTitle: "step",
    edges,
    sizes,
    lower: levels.map(([, atStart]) => atStart),
    describe,
    peak: peak.step === null ? sizes.indexOf(Math.max(...sizes)) : Math.max(levels.findLastIndex(([step]) => step <= peak.step), 0),
    ofPeak: `The peak: ${peakInWords(peak)}`,
    xTicks: [...new Set([first, Math.round((first + last) / 2), last])].map((step) => [step + 0.5, step.toLocaleString("en")]),
  });
}
