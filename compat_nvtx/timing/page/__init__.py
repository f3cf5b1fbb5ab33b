"""One HTML file that needs nothing else. ``content.py`` says what is on it, and ``page.js`` draws that."""

import html
import importlib.resources
import json
import string
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...listeners.open_ranges.calls import RangePath
from ...tables import printable
from ..ranks import over_ranks
from ..rows import Record
from . import content


def page_of(record: Record, hints: Sequence[str] = ()) -> str:
    return _filled({**content.of_record(record), "hints": hints})


def page_of_ranks(records: Mapping[int, Record]) -> str:
    """Their spread, and under it the first rank in full."""
    number = min(records)
    spread = content.of_ranks(over_ranks(dict(sorted(records.items()))))
    return _filled({**content.of_record(records[number]), "ranks": spread, "owner": f"Rank {number}"})


def page_of_comparison(
    before: Record, after: Record, failure: str, only: Collection[RangePath] | None
) -> str:
    """What has changed, and under it the second record in full."""
    changes = content.of_comparison(before, after, failure, only)
    return _filled({**content.of_record(after), "changes": changes, "owner": "Run B"})


def _filled(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return importlib.resources.files(__name__).joinpath(name).read_text(encoding="utf-8")

    # With no "<" in it, no name or line can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    script = "\n".join(map(read, ("elements.js", "tree.js", "charts.js", "page.js")))
    title = html.escape(printable(data["title"]))
    return string.Template(read("page.html")).substitute(
        title=title, style=read("page.css"), data=text, script=script
    )
