"""Convert a document into the JSON data that the HTML page's scripts read."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ....util.tables import printable, shortened
from ...record.costs import Source
from ..document import (
    Block,
    Chart,
    Document,
    Entry,
    KernelEntry,
    KernelList,
    Node,
    Note,
    Notes,
    Ranking,
    Section,
    Statement,
    Table,
    Tree,
)

Data = dict[str, Any]

_NAME_WIDTHS = (50, 64)
"""The summary shortens names to these widths."""
_BEFORE_A_NAME = re.compile(r"(?:\b(?:in|at|and|mostly)|part,|:) ")
_AFTER_A_NAME = re.compile(r"[,:)]|\.$|\. | \(| takes ")


def as_data(document: Document) -> Data:
    rows = [_Rows(section) for section in document.sections]
    # A section with no tree of its own leads to the last one that is always shown.
    shown = [
        index for index, each in enumerate(document.sections) if rows[index].places and not each.is_a_choice
    ]
    sections = []
    for index, section in enumerate(document.sections):
        target = index if rows[index].places or section.is_a_choice or not shown else shown[-1]
        sections.append(_SectionData(section, rows[target]).data | {"index": index, "leadsTo": target})
    return {"title": printable(document.title), "failure": printable(document.failure), "sections": sections}


class _Rows:
    """This locates the rows of a section's tree by name, so that other parts of the page can link to them."""

    def __init__(self, section: Section) -> None:
        self.places: dict[Node, list[int]] = {}
        """This maps each row to its index among its siblings, preceded by its ancestors' indices."""
        for block in section.blocks:
            if isinstance(block, Tree):
                self._note_places(block.nodes, [])
        rankings = [block for block in section.blocks if isinstance(block, Ranking)]
        names = [
            *((entry.name, entry.node) for block in rankings for entry in block.entries if entry.node),
            *((alias, node) for node in self.places for alias in node.aliases),
            *((node.path, node) for node in self.places),
        ]
        self._named = {shortened(name, width): node for width in _NAME_WIDTHS for name, node in names}
        self._named |= {printable(name): node for name, node in names}

    def _note_places(self, nodes: Sequence[Node], around: list[int]) -> None:
        for index, node in enumerate(nodes):
            self.places[node] = [*around, index]
            self._note_places(node.inside, self.places[node])

    def place_of(self, entry: Entry) -> list[int] | None:
        node = entry.node or self._named.get(re.sub(r" and [\d,]+ more$", "", printable(entry.name)))
        return None if node is None else self.places.get(node)

    def named_in(self, sentence: str) -> Data | None:
        """Return the first row that a sentence names, with the text around its name."""
        ends = [match.start() for match in _AFTER_A_NAME.finditer(sentence)]
        for start in (match.end() for match in _BEFORE_A_NAME.finditer(sentence)):
            for end in reversed(ends):
                if end > start and (node := self._named.get(sentence[start:end])) in self.places:
                    parts = [sentence[:start], sentence[start:end], sentence[end:]]
                    return {"parts": parts, "place": self.places[node]}
        return None


class _SectionData:
    def __init__(self, section: Section, rows: _Rows) -> None:
        self._rows, self._shown = rows, _texts_of_trees(section)
        self.data = {
            "owner": printable(section.owner),
            "facts": [_tidy(fact) for fact in (*section.scope, *section.facts)],
            "headline": _tidy(section.headline),
            "summary": list(map(self._statement, section.summary)),
            "isChoice": section.is_a_choice,
            "blocks": [self._block(block) for block in section.blocks],
        }

    def _statement(self, statement: Statement) -> Data:
        text = _tidy(statement.text)
        link = self._rows.named_in(text) or {}
        return {"text": text, "lines": _lines(statement.sources), "isBad": statement.is_bad, **link}

    def _block(self, block: Block) -> Data:
        if isinstance(block, Notes):
            lines = [each for each in block.lines if not isinstance(each, Note) or each.mark in self._shown]
            return {"type": "notes", "lines": [_tidy(str(line)) for line in lines]}
        if isinstance(block, KernelList):
            return {
                "type": "kernels",
                "title": printable(block.title),
                "kernels": list(map(_kernel, block.kernels)),
            }
        data: Data = {"id": block.id, "title": printable(block.title)}
        match block:
            case Tree():
                data |= {"type": "tree", "hint": block.hint, **_tree(block)}
            case Ranking():
                entries = list(map(self._entry, block.entries))
                lead = block.lead and self._entry(block.lead)
                data |= {"type": "ranking", "hint": block.hint, "entries": entries, "lead": lead}
            case Table():
                data |= {
                    "type": "table",
                    "columns": [{"title": each.title, "isText": each.is_text} for each in block.columns],
                    "rows": [list(map(_tidy, row)) for row in block.rows],
                    "entries": list(map(self._entry, block.findings)),
                }
            case Chart():
                data |= {"type": "chart", "hint": block.hint, "data": self._chart_data(block.data)}
        return data

    def _entry(self, entry: Entry) -> Data:
        return {
            "figures": list(map(_tidy, entry.figures)),
            "name": printable(entry.name),
            "place": self._rows.place_of(entry),
            "remark": _tidy(entry.remark),
            "lines": _lines(entry.sources),
        }

    def _chart_data(self, value: object) -> object:
        if isinstance(value, Node):
            return self._rows.places[value]
        if isinstance(value, dict):
            return {printable(key): self._chart_data(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._chart_data, value))
        return printable(value) if isinstance(value, str) else value


def _texts_of_trees(section: Section) -> str:
    """Return the titles, names, marks and cells that a ``Note`` may refer to, spaced as in a text table."""
    texts = set()
    for tree in (block for block in section.blocks if isinstance(block, Tree)):
        texts |= {column.title for column in tree.columns}
        for _, node in tree.walk():
            texts |= {node.name, *node.marks, *(cell.text for cell in node.cells)}
    return "  ".join(["", *texts, ""])


def _tree(tree: Tree) -> Data:
    def node_data(node: Node) -> Data:
        """Convert a node, leaving out empty fields, since a page may have 10,000 rows."""
        optional = {
            "inside": list(map(node_data, node.inside)),
            "size": _rounded(node.size),
            "marks": list(map(printable, node.marks)),
            "aliases": list(map(printable, node.aliases)),
            "spread": node.spread,
            "kernels": list(map(_kernel, node.kernels)),
        }
        return {
            "name": printable(node.name),
            "path": printable(node.path),
            "texts": [_tidy(cell.text) for cell in node.cells],
            "numbers": [_rounded(cell.number) for cell in node.cells],
            **{key: value for key, value in optional.items() if value},
        }

    return {
        "columns": [
            {"title": each.title, "isText": each.is_text, "spare": each.spare} for each in tree.columns
        ],
        "nodes": list(map(node_data, tree.nodes)),
        "unfolded": list(map(node_data, tree.unfolded)),
        "levelsKept": tree.levels_kept,
    }


def _kernel(kernel: KernelEntry) -> Data:
    return {
        "name": printable(kernel.name),
        "amounts": list(map(_tidy, kernel.amounts)),
        "detail": printable("; ".join(filter(None, [kernel.tensors, ", ".join(kernel.ops)]))),
        "lines": _lines(kernel.sources),
    }


def _lines(sources: Sequence[Source]) -> list[list[str]]:
    return [[printable(source.line), printable(source.text)] for source in sources]


def _tidy(text: str) -> str:
    """Return printable text without the spaces that align it in a terminal."""
    return " ".join(part for part in printable(text).split(" ") if part)


def _rounded(number: float | None) -> float | None:
    return float(f"{number:.6g}") if number is not None and math.isfinite(number) else None
