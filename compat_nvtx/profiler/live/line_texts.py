"""Look up the text of executed lines, allowing for files that were edited after they were imported."""

import functools
import linecache
import os
import re
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType

from ...settings import JOB_BEGAN
from ...util.blanking import blanked_lines
from ...util.signals import ignoring
from ..launcher.processes import start_time

_PASSES_ON = re.compile(r"@|(async )?def |class |.*\(.*\*args, \*\*kwargs\)")
_OF_DYNAMO = ("__compiled_fn", "__resume_at", "__import_torch")


_BEGAN = start_time() or int(os.environ.get(JOB_BEGAN, 0)) / 1e9
_blanked = functools.lru_cache(16)(blanked_lines)
"""This is cached because a large file takes 0.1 s, and every saved record looks up the running line."""


def text_if_unedited(file: str, number: int) -> str:
    """Return a line's text, or an empty string if its file was modified after the process started.

    Use this without code objects, or on a background thread. The full check in ``LineTexts`` briefly changes
    the warning filters, which all threads share.
    """
    with ignoring(OSError):
        if os.stat(file).st_mtime >= _BEGAN:
            return ""
    return LineTexts([]).text_at(f"{file}:{number}")


class LineTexts:
    """This reads source lines, and checks that an edited file still matches the bytecode that ran."""

    def __init__(self, codes: Sequence[CodeType]) -> None:
        """Create a lookup. ``codes`` are the code objects of the functions that have run."""
        self.edited_files: list[str] = []
        self._codes = defaultdict[str, list[CodeType]](list)
        for code in codes:
            if not any(name.startswith(_OF_DYNAMO) for name in code.co_names):
                self._codes[code.co_filename].append(code)
        self._files: dict[str, dict[int, str]] = {}

    def text_at(self, line: str) -> str:
        file, _, number = line.rpartition(":")
        if file not in self._files:
            self._files[file] = _blanked(tuple(self._source_that_ran(file)))
        return self._files[file].get(int(number), "") if number.isdigit() else ""

    def can_be_changed(self, line: str) -> bool:
        """Return whether the line is worth optimizing, unlike a definition or a pass-through wrapper."""
        return not _PASSES_ON.match(self.text_at(line))

    def _source_that_ran(self, file: str) -> Sequence[str]:
        source, is_unchanged = list[str](), False
        with ignoring(OSError, SyntaxError, ValueError):
            is_unchanged = os.stat(file).st_mtime < _BEGAN
            with tokenize.open(file) as opened:
                source = opened.readlines()
        if not source:  # a notebook's cell, or a module in an archive
            return linecache.getlines(file)
        if is_unchanged or self._has_run(source, file):
            return source
        if self._has_run(cached := linecache.getlines(file), file):
            return cached
        self.edited_files.append(file)
        return []

    def _has_run(self, source: Sequence[str], file: str) -> bool:
        """Return whether ``source`` compiles to the bytecode that ran from this file."""
        with ignoring(SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compiled = compile("".join(source), file, "exec", dont_inherit=True)
            known = set(map(_fingerprint, _with_those_inside(compiled)))
            return all(_fingerprint(code) in known for code in self._codes[file] if not _is_rewritten(code))
        return False


def _is_rewritten(code: CodeType) -> bool:
    """Return whether pytest has rewritten the assertions in this code."""
    return "@pytest_ar" in code.co_names


def _fingerprint(code: CodeType) -> tuple[object, ...]:
    numbers = tuple(each for each in code.co_consts if isinstance(each, int | float))
    return code.co_name, code.co_code, code.co_names, numbers, tuple(code.co_lines())


def _with_those_inside(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_those_inside(constant)
