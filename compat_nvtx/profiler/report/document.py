"""What a reader is shown. A view builds it once, and text, Markdown and the page each render it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from ...util.tables import Cell
from ..record.costs import Source


@dataclasses.dataclass(frozen=True)
class Options:
    is_folded: bool = True
    top: int = 5
    """How many entries a ranking has."""
    has_details: bool = False
    """Whether to build what only the page shows: kernels, charts and each numbered layer."""


@dataclasses.dataclass(frozen=True)
class Column:
    title: str
    is_text: bool = False
    """Whether it has words, which are aligned to the left."""
    spare: int = 0
    """Where there is too little room, the columns with the highest numbers go first. 0 stays."""
    shows_in: Literal["all", "text", "not text", "full views"] = "all"
    """The full views are the page, and text that is not trimmed."""


@dataclasses.dataclass(frozen=True)
class KernelEntry:
    name: str
    amounts: Sequence[str]
    """Its time, count, FLOPs and bytes."""
    tensors: str
    ops: Sequence[str]
    """Those that it has fused, if it is no op itself."""
    sources: Sequence[Source]


@dataclasses.dataclass(eq=False)
class Node:
    """A row of a tree."""

    name: str
    path: str
    cells: Sequence[Cell]
    size: float
    """Where not all rows fit, the largest are shown."""
    inside: list["Node"] = dataclasses.field(default_factory=list)
    marks: Sequence[str] = ()
    bar: float | None = None
    """The length of a bar after the row, from 0 to 1."""
    spread: Sequence[float] = ()
    """The least, the median and the most, each from 0 to 1."""
    kernels: Sequence[KernelEntry] = ()
    is_negligible: bool = False
    """Trimmed text leaves it out."""


@dataclasses.dataclass(frozen=True)
class Tree:
    id: str
    title: str
    columns: Sequence[Column]
    nodes: Sequence[Node]
    hint: str = ""
    left_out: str = "smaller rows are in the files; see `compat-nvtx report --unfold`."
    """What follows the number of the rows that did not fit."""
    levels_kept: int = 1
    """The rows of that many levels are always shown."""
    unfolded: Sequence[Node] = ()

    def walk(self) -> Iterator[tuple[int, Node]]:
        """Each node after its parent, with its level from 0."""
        pending = [(0, node) for node in reversed(self.nodes)]
        while pending:
            level, node = pending.pop()
            yield level, node
            pending += [(level + 1, inner) for inner in reversed(node.inside)]


@dataclasses.dataclass(frozen=True)
class Entry:
    figures: Sequence[str]
    name: str
    node: Node | None = None
    """The row that it is about."""
    bound: str | None = None
    remark: str = ""
    sources: Sequence[Source] = ()


@dataclasses.dataclass(frozen=True)
class Ranking:
    id: str
    title: str
    entries: Sequence[Entry]
    hint: str = ""
    """It goes on with the title's sentence."""
    lead: Entry | None = None
    """What the entries explain. The hint then stands between it and them."""


@dataclasses.dataclass(frozen=True)
class Table:
    id: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    has_title_in_text: bool = False
    findings: Sequence[Entry] = ()
    """Each reads "FIGURE in NAME"."""


@dataclasses.dataclass(frozen=True)
class Notes:
    lines: Sequence[str]


@dataclasses.dataclass(frozen=True)
class KernelList:
    title: str
    kernels: Sequence[KernelEntry]


@dataclasses.dataclass(frozen=True)
class Chart:
    """Only the page draws it. A ``Node`` in the data becomes a link to its row."""

    id: Literal["step", "roofline", "memory", "run"]
    title: str
    data: dict[str, Any]
    hint: str = ""


Block = Tree | Ranking | Table | Notes | KernelList | Chart


@dataclasses.dataclass(frozen=True)
class Statement:
    text: str
    sources: Sequence[Source] = ()
    is_bad: bool = False


@dataclasses.dataclass(frozen=True)
class Section:
    blocks: Sequence[Block]
    owner: str = ""
    """Whose figures they are, such as a rank's."""
    scope: Sequence[str] = ()
    """What they cover, such as the steps. The text begins with these."""
    facts: Sequence[str] = ()
    """More about the run, for the page."""
    headline: str = ""
    summary: Sequence[Statement] = ()
    is_a_detail: bool = False
    """Whether only the page has it."""
    is_a_choice: bool = False
    """The page shows one such section at a time."""


@dataclasses.dataclass(frozen=True)
class Document:
    sections: Sequence[Section]
    title: str = "compat_nvtx"
    failure: str = ""
    """Why a gate has failed."""
