"""Render a document as one self-contained HTML file, whose scripts draw it from embedded JSON."""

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
    """Return HTML for a notebook cell: the page, isolated in an iframe, and the text as a fallback.

    A notebook that is not trusted strips everything but the text.
    """
    return string.Template(_read("cell.html")).substitute(
        page=html.escape(render(document)), text=html.escape(as_text)
    )


def _read(name: str) -> str:
    return importlib.resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
