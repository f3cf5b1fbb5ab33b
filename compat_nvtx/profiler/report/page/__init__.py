"""A document as one HTML file that needs nothing else. It holds the document as JSON, which scripts draw."""

import html
import importlib.resources
import json
import string

from ....util.tables import printable
from ..document import Document
from .content import as_data

_SCRIPTS = ("elements.js", "search.js", "tree.js", "charts.js", "page.js")


def render(document: Document) -> str:
    # With no "<" in it, no name or line can end the element that holds the data.
    data = json.dumps(as_data(document), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return string.Template(_read("page.html")).substitute(
        title=html.escape(printable(document.title)),
        style=_read("page.css"),
        data=data,
        script="\n".join(map(_read, _SCRIPTS)),
    )


def in_a_notebook(document: Document, as_text: str) -> str:
    """A frame keeps the page apart from the notebook. One that is not trusted loses all but the text."""
    return string.Template(_read("cell.html")).substitute(
        page=html.escape(render(document)), text=html.escape(as_text)
    )


def _read(name: str) -> str:
    return importlib.resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
