"""Map FX nodes to the lines of user code at which they were traced.

A compile cache serves the same code after its source has moved, so generated code cannot simply name a line.
It holds a fingerprint, which is looked up among the lines that this process has traced.
"""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ...internals.places import is_framework_file

REPLACED = "compat_nvtx_traces"
"""The metadata key for the stack traces of all the nodes that a node replaced. torch keeps only the last."""
_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)\n?((?! *File ").*)', re.MULTILINE)

Fingerprint = tuple[int, int]
"""Two checksums: one of the line's text and function, and one of its file name and line number."""

_by_trace: dict[str, tuple[Fingerprint, str] | None] = {}
_by_text: defaultdict[int, dict[str, int]] = defaultdict(dict)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="backslashreplace"))


def _parsed(trace: str) -> tuple[Fingerprint, str] | None:
    """Return the fingerprint and ``FILE:LINE`` of a trace's innermost user frame, and index that line."""
    for file, number, function, text in reversed(_FRAME.findall(trace)):
        if not is_framework_file(file):
            function = re.sub(r"torch_dynamo_resume_in_|_at_\d+$", "", function)
            what, where = _checksum(function + text.strip()), _checksum(f"{os.path.basename(file)}:{number}")
            _by_text[what][line := f"{file}:{number}"] = where
            return (what, where), line
    return None


def traces_of(nodes: Iterable[Any]) -> list[str]:
    found = (trace for node in nodes for trace in node.meta.get(REPLACED) or [node.meta.get("stack_trace")])
    return [trace for trace in found if isinstance(trace, str)]


def note(nodes: Iterable[Any]) -> dict[Fingerprint, str]:
    """Remember each node's innermost line of user code, and return ``FILE:LINE`` by fingerprint."""
    traces = traces_of(nodes)
    for trace in set(traces).difference(_by_trace):
        _by_trace[trace] = _parsed(trace)
    return dict(filter(None, map(_by_trace.get, traces)))


def line_of(fingerprint: Sequence[int]) -> str | None:
    """Return the line's current ``FILE:LINE``, or None if it was edited, or moved and is now ambiguous."""
    what, where = fingerprint
    equal = _by_text.get(what, {})
    found = [line for line, place in equal.items() if place == where] or list(equal)
    return found[0] if len(found) == 1 else None
