"""GitHub's Markdown, in which users' text stays text."""

import re
from collections.abc import Sequence

from .tables import printable


class Code(str):
    """A name or a line of source. Only as code is it safe from becoming a link or a mention."""


def text(value: object) -> str:
    if isinstance(value, Code):
        fence = "`" * (max(map(len, re.findall("`+", value)), default=0) + 1)
        space = " " * (len(fence) > 1 or not value)
        return f"{fence}{space}{printable(value)}{space}{fence}"
    return re.sub(r"[\\`*_\[\]<>&~$#@!]", r"\\\g<0>", " ".join(printable(value).split()))


def table(header: Sequence[str], rows: Sequence[Sequence[object]], align: str) -> str:
    rule = ["--:" if side == ">" else "---" for side in align[: len(header)]]
    cells = [[text(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (cells[0], rule, *cells[1:]))
