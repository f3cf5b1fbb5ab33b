// What a query matches: in the rows of a tree, and in the rest of the page.

const TEXTS_OF_THE_PAGE =
  "h1, h2, option, .facts span, .headline, .failure, p.hint, .caption, li, .counts tr, .icicle > *, svg text, thead th, .tools label";
const FEW_PLACES = 3;

// The table's titles say how many layers were merged, and paths do not.
function plain(text) {
  const lower = text.toLowerCase().replace(/[\u2068\u2069]/g, "").replace(/\s+/g, " ").trim();
  return lower.replace(/(?<=\S) (\([\d,]+ merged\)|x\d+(?=\/|$))/g, "").replaceAll("numbered layers", "*");
}

class Query {
  // Dots stand for what a shortened name has lost.
  constructor(text) {
    this.typed = text.trim().toLowerCase();
    this.text = plain(text);
    const pieces = this.text.split(/\.\.\.|\u2026/).filter(Boolean);
    this.pieces = pieces.length ? pieces : [this.text];
  }

  isIn(text) {
    if (!this.text) return false;
    if (text.toLowerCase().includes(this.typed)) return true;
    const searched = plain(text);
    let from = 0;
    return this.pieces.every((piece) => {
      const at = searched.indexOf(piece, from);
      from = at + piece.length;
      return at >= 0;
    });
  }

  // A figure matches only as a whole, or every digit would match most rows.
  is(text) {
    return Boolean(this.text) && text.toLowerCase() === this.typed;
  }

  isInLines(lines) {
    return lines.some((line) => this.isIn(line.join(" ")));
  }

  isInKernel({ name, detail, amounts, lines }) {
    return this.isIn(`${name} ${detail}`) || this.isInLines(lines) || amounts.some((each) => this.is(each));
  }

  isInEntry({ name, remark, lines }, paths) {
    return (!paths.includes(name) && this.isIn(name)) || this.isIn(remark) || this.isInLines(lines);
  }

  // The parts of the page that match, other than the rows of a tree and the results of a search.
  places() {
    const all = [...document.querySelectorAll(TEXTS_OF_THE_PAGE)].filter((each) => !each.closest(".results"));
    return all.filter((each) => this.isIn(textIn(each)));
  }
}

function textIn(part) {
  return part.innerText || part.textContent;
}

function linksTo(places) {
  const show = (place) => {
    const shown = place.closest("select") ?? place;
    for (const each of document.querySelectorAll(".found")) each.classList.remove("found");
    shown.classList.add("found");
    shown.scrollIntoView({ block: "center" });
  };
  const link = (place) => element("button", { class: "link", onclick: () => show(place) }, textIn(place));
  return places.slice(0, FEW_PLACES).map(link);
}
