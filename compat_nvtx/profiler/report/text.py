"""Render a document as plain text."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...util.tables import printable, shortened, table
from ..record.costs import Source
from .document import Column, Document, Entry, KernelList, Node, Notes, Ranking, Section, Table, Tree

MAX_LINES, MAX_WIDTH = 38, 120
"""This leaves room in 40 lines for the messages that name the files written."""
_FEWEST_ROWS, _FEW_ENTRIES = 6, 3
_BAR_WIDTH, _INDENT, _SOURCES_IN_A_RANKING = 10, " " * 8, 2


class _Room(NamedTuple):
    """This limits how many rows of each table, and entries of each list, trimmed text may show."""

    rows: int = MAX_LINES
    entries: int | None = None


def render(
    document: Document, *, depth: int | None = None, is_trimmed: bool = True, fits: bool = True
) -> str:
    """Return the document as text. With ``is_trimmed=False``, keep all rows, columns, lists and full names.

    With ``fits``, a trimmed report drops list entries, and then rows, to stay within ``MAX_LINES``.
    """
    sections = [section for section in document.sections if not section.is_a_detail]

    def lines_in(room: _Room | None) -> list[str]:
        return [line for section in sections for line in ("", *_section(section, depth, room))][1:]

    lines = lines_in(_Room() if is_trimmed else None)
    if is_trimmed and fits and any(section.scope for section in sections):
        rooms = [_Room(rows, _FEW_ENTRIES) for rows in range(MAX_LINES, _FEWEST_ROWS - 1, -2)]
        for room in [*rooms, _Room(_FEWEST_ROWS, 1), _Room(_FEWEST_ROWS, 0)]:
            if len(lines) <= MAX_LINES:
                break
            lines = lines_in(room)
    if document.failure:
        lines += ["", printable(f"FAIL: {document.failure}")]
    return "\n".join(lines)


def _section(section: Section, depth: int | None, room: _Room | None) -> Iterator[str]:
    if section.scope:
        yield printable(", ".join(filter(None, ["compat_nvtx timing", section.owner, *section.scope])))
    if section.headline:
        yield printable(section.headline)
    for statement in section.summary:
        yield printable(statement.text)
        yield from _sources(statement.sources)
    shown = ""
    for block in section.blocks:
        match block:
            case Tree():
                shown = "\n".join(_tree(block, depth, room))
                yield from shown.splitlines()
            case Ranking() if room is None or not block.is_a_detail:
                yield from _ranking(
                    dataclasses.replace(block, entries=block.entries[: room.entries if room else None])
                )
            case Table():
                yield from "\n".join(_table(block)).splitlines()
            case Notes():
                yield from (
                    printable(note) for note in block.lines if isinstance(note, str) or note.mark in shown
                )
            case KernelList():
                yield from _kernels(block)


def _tree(tree: Tree, depth: int | None, room: _Room | None) -> Iterator[str]:
    rows, is_trimmed = (
        [(level, node) for level, node in tree.walk() if depth is None or level < depth],
        room is not None,
    )
    if not rows:
        return
    shown = rows if room is None else _largest(rows, tree.levels_kept, room.rows)
    hidden = ("not text", "full views") if is_trimmed else ("not text",)
    columns = [column for column in tree.columns if column.shows_in not in hidden]
    text = _aligned(tree, shown, columns, is_trimmed)
    while is_trimmed and max(map(len, text.splitlines())) > MAX_WIDTH and any(each.spare for each in columns):
        columns.remove(max(columns, key=lambda column: column.spare))
        text = _aligned(tree, shown, columns, is_trimmed)
    yield text
    if len(shown) < len(rows):
        yield tree.left_out.format(count=len(rows) - len(shown))


def _largest(rows: list[tuple[int, Node]], levels_kept: int, room: int) -> list[tuple[int, Node]]:
    """Return the largest rows that fit. A parent ranks as high as its largest child, so it stays too."""
    sizes: dict[Node, float] = {}
    for _, node in reversed(rows):
        sizes[node] = max([node.size, *(sizes.get(inner, 0) for inner in node.inside)])
    candidates = [(level, node) for level, node in rows if level < levels_kept or not node.is_negligible]
    ranked = sorted(candidates, key=lambda row: (row[0] >= levels_kept, -sizes[row[1]]))
    kept = {node for _, node in ranked[:room]}
    return [(level, node) for level, node in rows if node in kept]


def _aligned(tree: Tree, rows: list[tuple[int, Node]], columns: list[Column], is_trimmed: bool) -> str:
    indices = [tree.columns.index(column) for column in columns]
    cells = []
    for level, node in rows:
        name = "  " * level + (shortened(node.name) if is_trimmed else node.name)
        bar = "#" * round((node.bar or 0) * _BAR_WIDTH)
        cells.append([name, *(node.cells[index] for index in indices), " ".join([bar, *node.marks]).strip()])
    return table(["range", *(column.title for column in columns), ""], cells, f"<{_alignment(columns)}<")


def _alignment(columns: Sequence[Column]) -> str:
    return "".join("<" if column.is_text else ">" for column in columns)


def _ranking(ranking: Ranking) -> Iterator[str]:
    if ranking.lead is not None:
        yield printable(
            f"{ranking.title}: {' '.join(ranking.lead.figures)} {shortened(ranking.lead.name, 96)}"
        )
        yield from _sources(ranking.lead.sources)
    if not ranking.entries:
        return
    if ranking.lead is not None:
        yield f"{ranking.hint}:"
    else:
        yield printable(", ".join(filter(None, [ranking.title, ranking.hint])) + ":")
    rows = [_entry(entry) for entry in ranking.entries]
    align = ">" * len(ranking.entries[0].figures) + "<<"
    texts = table([""] * len(rows[0]), rows, align).splitlines()[1:]
    for text, entry in zip(texts, ranking.entries, strict=True):
        yield text
        yield from _sources(entry.sources[:_SOURCES_IN_A_RANKING])
        if (more := len(entry.sources) - _SOURCES_IN_A_RANKING) > 0:
            yield f"{_INDENT}and {more:,} more lines"


def _entry(entry: Entry) -> list[str]:
    name = shortened(entry.name, 50 if entry.remark else 84)
    return [*entry.figures, name, entry.remark]


def _table(block: Table) -> Iterator[str]:
    if block.has_title_in_text:
        yield f"{block.title}:"
    yield table([column.title for column in block.columns], block.rows, _alignment(block.columns))
    for finding in block.findings:
        yield printable(f"{' '.join(finding.figures)} in {shortened(finding.name, 96)}")
        yield from _sources(finding.sources)


def _kernels(listed: KernelList) -> Iterator[str]:
    yield printable(listed.title)
    if not listed.kernels:
        return
    rows = [[*each.amounts, f"{shortened(each.name, 60)}  {each.tensors}"] for each in listed.kernels]
    header, *texts = table(["time", "count", "FLOPs", "bytes", "kernel"], rows, ">>>><").splitlines()
    yield f"  {header}"
    for text, kernel in zip(texts, listed.kernels, strict=True):
        yield f"  {text}"
        if kernel.ops:
            yield printable(f"{_INDENT}of {', '.join(kernel.ops)}")
        yield from _sources(kernel.sources)


def _sources(sources: Sequence[Source]) -> Iterator[str]:
    for source in sources:
        text = printable(f"{_INDENT}{shortened(source.line, 64)}  {source.text}").rstrip()
        yield text if len(text) <= MAX_WIDTH else f"{text[: MAX_WIDTH - 3]}..."
