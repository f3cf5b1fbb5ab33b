"""Define the format-independent report that views build and the text, Markdown and HTML renderers show."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from ...util.tables import Cell
from ..record.costs import Source


@dataclasses.dataclass(frozen=True)
class Options:
    is_folded: bool = True
    top: int = 5
    """This is the number of entries in a ranking."""
    has_details: bool = False
    """If this is True, build the HTML-only parts too: kernels, charts and each numbered layer."""


@dataclasses.dataclass(frozen=True)
class Column:
    title: str
    is_text: bool = False
    """Text columns are left-aligned."""
    spare: int = 0
    """When space is short, the columns with the highest value are dropped first, and never those with 0."""
    shows_in: Literal["all", "not text", "full views"] = "all"
    """The full views are the HTML page and untrimmed text."""


@dataclasses.dataclass(frozen=True)
class KernelEntry:
    name: str
    amounts: Sequence[str]
    """These are the kernel's time, count, FLOPs and bytes."""
    tensors: str
    ops: Sequence[str]
    """These are the fused ops, if the kernel is not an op itself."""
    sources: Sequence[Source]


@dataclasses.dataclass(eq=False)
class Node:
    """This is one row of a ``Tree``."""

    name: str
    path: str
    cells: Sequence[Cell]
    size: float
    """When not all rows fit, those with the largest size are shown."""
    inside: list["Node"] = dataclasses.field(default_factory=list)
    marks: Sequence[str] = ()
    bar: float | None = None
    """This is the length of the bar after the row, from 0 to 1."""
    spread: Sequence[float] = ()
    """These are the minimum, median and maximum, each scaled from 0 to 1."""
    kernels: Sequence[KernelEntry] = ()
    is_negligible: bool = False
    """Trimmed text omits negligible rows."""
    aliases: Sequence[str] = ()
    """These are the other spellings of its path, by which the HTML page finds it too."""


@dataclasses.dataclass(frozen=True)
class Tree:
    id: str
    title: str
    columns: Sequence[Column]
    nodes: Sequence[Node]
    hint: str = ""
    left_out: str = "Smaller rows left out: {count:,}. `compat-nvtx report --unfold` and `--html` have them."
    """This says how many rows did not fit."""
    levels_kept: int = 1
    """The rows of that many levels are shown before any deeper one."""
    unfolded: Sequence[Node] = ()

    def walk(self) -> Iterator[tuple[int, Node]]:
        """Yield each node with its depth from 0, parents first."""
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
    """This is the tree row that the entry refers to."""
    remark: str = ""
    sources: Sequence[Source] = ()


@dataclasses.dataclass(frozen=True)
class Ranking:
    id: str
    title: str
    entries: Sequence[Entry]
    hint: str = ""
    """The hint continues the title's sentence."""
    is_a_detail: bool = False
    """Trimmed text leaves it out."""
    lead: Entry | None = None
    """This is the entry that the others explain. The hint is then shown between it and them."""


@dataclasses.dataclass(frozen=True)
class Table:
    id: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    has_title_in_text: bool = False
    findings: Sequence[Entry] = ()
    """Each finding is shown as "FIGURE in NAME"."""


@dataclasses.dataclass(frozen=True)
class Note:
    """This explains a column or a mark, and is shown only if a table has that."""

    mark: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclasses.dataclass(frozen=True)
class Notes:
    lines: Sequence[str | Note]


@dataclasses.dataclass(frozen=True)
class KernelList:
    title: str
    kernels: Sequence[KernelEntry]


@dataclasses.dataclass(frozen=True)
class Chart:
    """Only the HTML page draws a chart. A ``Node`` in the data becomes a link to its row."""

    id: Literal["split", "step", "roofline", "memory", "run"]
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
    """This names whose figures these are, such as a rank."""
    scope: Sequence[str] = ()
    """This says what the figures cover, such as the steps. It heads the text output."""
    facts: Sequence[str] = ()
    """These further facts about the run appear on the HTML page."""
    headline: str = ""
    summary: Sequence[Statement] = ()
    is_a_detail: bool = False
    """A detail section appears only on the HTML page."""
    is_a_choice: bool = False
    """The HTML page shows one such section at a time."""


@dataclasses.dataclass(frozen=True)
class Document:
    """This is a whole report, as sections of blocks that any of the renderers can display."""

    sections: Sequence[Section]
    title: str = "compat_nvtx"
    failure: str = ""
    """This explains why a pass/fail check failed."""
