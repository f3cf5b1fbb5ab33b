"""Render a document as plain text."""

from collections.abc import Iterator, Sequence

from ...util.tables import printable, shortened, table
from ..record.costs import Source
from .document import Chart, Column, Document, Entry, KernelList, Node, Notes, Ranking, Section, Table, Tree

MAX_ROWS, MAX_WIDTH = 46, 120
_BAR_WIDTH, _INDENT, _SOURCES_IN_A_RANKING = 10, " " * 8, 3


def render(document: Document, *, depth: int | None = None, is_trimmed: bool = True) -> str:
    """Return the document as text. With ``is_trimmed=False``, keep all rows, columns and full names."""
    lines: list[str] = []
    for section in document.sections:
        if not section.is_a_detail:
            lines += _section(section, depth, is_trimmed)
    if document.failure:
        lines += ["", printable(f"FAIL: {document.failure}")]
    return "\n".join(lines)


def _section(section: Section, depth: int | None, is_trimmed: bool) -> Iterator[str]:
    if section.scope:
        yield printable(", ".join(filter(None, ["compat_nvtx timing", section.owner, *section.scope])))
    for statement in section.summary:
        yield printable(statement.text)
        yield from _sources(statement.sources)
    for block in section.blocks:
        match block:
            case Tree():
                yield from _tree(block, depth, is_trimmed)
            case Ranking():
                yield from _ranking(block)
            case Table():
                yield from _table(block)
            case Notes():
                yield from map(printable, block.lines)
            case KernelList():
                yield from _kernels(block)
            case Chart():
                pass


def _tree(tree: Tree, depth: int | None, is_trimmed: bool) -> Iterator[str]:
    rows = [(level, node) for level, node in tree.walk() if depth is None or level < depth]
    if not rows:
        return
    shown = _largest(rows, tree.levels_kept) if is_trimmed else rows
    hidden = ("not text", "full views") if is_trimmed else ("not text",)
    columns = [column for column in tree.columns if column.shows_in not in hidden]
    text = _aligned(tree, shown, columns, is_trimmed)
    while is_trimmed and max(map(len, text.splitlines())) > MAX_WIDTH and any(each.spare for each in columns):
        columns.remove(max(columns, key=lambda column: column.spare))
        text = _aligned(tree, shown, columns, is_trimmed)
    yield text
    if len(shown) < len(rows):
        yield f"{len(rows) - len(shown):,} {tree.left_out}"


def _largest(rows: list[tuple[int, Node]], levels_kept: int) -> list[tuple[int, Node]]:
    """Return the largest rows that fit. A parent ranks as high as its largest child, so it is kept too."""
    sizes: dict[Node, float] = {}
    for _, node in reversed(rows):
        sizes[node] = max([node.size, *(sizes.get(inner, 0) for inner in node.inside)])
    optional = [node for level, node in rows if level >= levels_kept]
    room = max(MAX_ROWS - (len(rows) - len(optional)), 0)
    left_out = set(sorted(optional, key=lambda node: -sizes[node])[room:])
    left_out.update(node for node in optional if node.is_negligible)
    return [(level, node) for level, node in rows if node not in left_out]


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
            yield f"{_INDENT}and {more:,} more in the same kernel"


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
