"""A document as the data that the page's scripts read."""

import math
from collections.abc import Sequence
from typing import Any

from ....util.tables import printable
from ...record.costs import Source
from ..document import (
    Block,
    Chart,
    Document,
    Entry,
    KernelEntry,
    KernelList,
    Node,
    Notes,
    Ranking,
    Section,
    Table,
    Tree,
)

Data = dict[str, Any]


def as_data(document: Document) -> Data:
    return {
        "title": printable(document.title),
        "failure": printable(document.failure),
        "sections": [_SectionData(section).data for section in document.sections],
    }


class _SectionData:
    def __init__(self, section: Section) -> None:
        self._places: dict[Node, list[int]] = {}
        """For each row, its number among its siblings, after those of the rows around it."""
        for block in section.blocks:
            if isinstance(block, Tree):
                self._note_places(block.nodes, [])
        self.data = {
            "owner": printable(section.owner),
            "facts": [_tidy(fact) for fact in (*section.scope, *section.facts)],
            "headline": _tidy(section.headline),
            "summary": [
                {"text": _tidy(each.text), "lines": _lines(each.sources), "isBad": each.is_bad}
                for each in section.summary
            ],
            "isChoice": section.is_a_choice,
            "blocks": [self._block(block) for block in section.blocks],
        }

    def _note_places(self, nodes: Sequence[Node], around: list[int]) -> None:
        for index, node in enumerate(nodes):
            self._places[node] = [*around, index]
            self._note_places(node.inside, self._places[node])

    def _block(self, block: Block) -> Data:
        if isinstance(block, Notes):
            return {"type": "notes", "lines": [_tidy(str(line)) for line in block.lines]}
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
            "place": entry.node and self._places.get(entry.node),
            "remark": _tidy(entry.remark),
            "lines": _lines(entry.sources),
        }

    def _chart_data(self, value: object) -> object:
        if isinstance(value, Node):
            return self._places[value]
        if isinstance(value, dict):
            return {printable(key): self._chart_data(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._chart_data, value))
        return printable(value) if isinstance(value, str) else value


def _tree(tree: Tree) -> Data:
    def node_data(node: Node) -> Data:
        """What it lacks is left out, since a page may have 10,000 rows."""
        optional = {
            "inside": list(map(node_data, node.inside)),
            "size": _rounded(node.size),
            "marks": node.marks,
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
    """Without the spaces that align it in a terminal."""
    return " ".join(part for part in printable(text).split(" ") if part)


def _rounded(number: float | None) -> float | None:
    return float(f"{number:.6g}") if number is not None and math.isfinite(number) else None
