"""Match command-line patterns against range paths."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

from ...kinds import RangePath
from ...util.errors import InputError
from ..record.rows import Record
from .folding import NUMBERED_LAYERS, Folding

_MERGED = re.compile(r" \([\d,]+ merged\)(?=/|$)")
"""This matches the count that a table shows after the name of folded siblings."""


def matching_names(paths: Iterable[str], patterns: Sequence[str], option: str) -> set[str]:
    """Return the paths that match a pattern in full or after a slash. Raise if a pattern matches nothing."""
    paths, found = list(paths), set[str]()
    for pattern in patterns:
        matched = {path for path in paths if _matches(path, pattern)}
        if not matched:
            raise InputError(f"{option} {pattern} matches no row")
        found |= matched
    return found


def _matches(path: str, pattern: str) -> bool:
    # A name such as "model [1, *]" would be read as a pattern too.
    pattern = _MERGED.sub("", pattern).replace(NUMBERED_LAYERS, "*")
    is_spelled_out = f"/{path}".endswith(f"/{pattern}")
    return is_spelled_out or fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"*/{pattern}")


def matching_rows(records: Sequence[Record], patterns: Sequence[str], option: str) -> set[RangePath]:
    """Return the paths of the rows that match in any of their displayed forms."""
    spelled = []
    for record in records:
        folding = Folding(record.rows)
        spelled += [(row.path, folding.spellings(row.path)) for row in record.rows]
    matched = matching_names({name for _, names in spelled for name in names}, patterns, option)
    return {path for path, names in spelled if matched & names}
