"""Render a document as a short GitHub Markdown summary, escaping all user text."""

import re
from collections.abc import Iterator, Sequence

from ...util.tables import printable, shortened
from .document import Column, Document, Entry, Notes, Ranking, Section, Table, Tree


def render(document: Document) -> str:
    paragraphs = []
    if document.failure:
        paragraphs.append(f"**FAIL:** {_code(document.failure)}")
    for section in document.sections:
        paragraphs += _section(section)
    return "\n\n".join(paragraphs)


def _section(section: Section) -> Iterator[str]:
    if section.headline:
        yield _text(section.headline)
    yield from (_text(statement.text) for statement in section.summary)
    for block in section.blocks:
        if isinstance(block, Tree):
            yield _tree(block, [each for each in section.blocks if isinstance(each, Ranking)])
        elif isinstance(block, Table):
            yield _table(block.columns, [list(map(_text, row)) for row in block.rows])
            if block.findings:
                yield "\n".join(map(_finding, block.findings))
        elif isinstance(block, Notes):
            yield from (_text(str(line)) for line in block.lines)


def _tree(tree: Tree, rankings: Sequence[Ranking]) -> str:
    """Render the top-level rows and those that a ranking names, without the optional columns."""
    ranked = [entry.node for ranking in rankings for entry in ranking.entries if entry.node]
    columns = [column for column in tree.columns if not column.spare]
    indices = [tree.columns.index(column) for column in columns]
    rows = [
        [_code(shortened(node.path, 90)), *(_text(node.cells[index].text) for index in indices)]
        for node in dict.fromkeys([*tree.nodes, *ranked])
    ]
    return _table([Column("range", is_text=True), *columns], rows)


def _finding(finding: Entry) -> str:
    lines = [f"- {_text(' '.join(finding.figures))} in {_code(shortened(finding.name, 96))}"]
    lines += [f"  - {_code(f'{source.line}  {source.text}')}" for source in finding.sources]
    return "\n".join(lines)


def _table(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> str:
    header = [_text(column.title) for column in columns]
    rule = ["---" if column.is_text else "--:" for column in columns]
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, rule, *rows))
    return "\n".join(f"| {line} |" for line in lines)


def _text(value: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$#@!]", r"\\\g<0>", " ".join(printable(value).split()))


def _code(value: str) -> str:
    """Format a value as inline code, which is the only way to stop it from becoming a link or a mention."""
    longest_run = max(map(len, re.findall("`+", value)), default=0)
    if longest_run or not value:
        fence = "`" * (longest_run + 1)
        return f"{fence} {printable(value)} {fence}"
    return f"`{printable(value)}`"
