"""Remove strings and comments, which can contain secrets, from source lines before they are saved."""

import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .signals import ignoring

BLANK = '"..."'
_TAKES_A_PATTERN = ("einsum", "rearrange", "reduce", "repeat")
_PATTERN = re.compile(r"""(["'])[a-z .,()]{1,40}->[a-z .,()]{0,40}\1""", re.IGNORECASE)
_VARIABLE = re.compile(
    r"""\b[LG]\['(?P<name>\w+)'\]|tensor '(?:[LG]\[')?(?P<tensor>[\w.]+(?:\[[0-9]+\])*)(?:'\])?'"""
)
_NO_QUOTE = re.compile(r"`|(?<=\w\w)'(?=(t|s|re|ve|ll) )|[?!$](?= |$)")
_FOLDERS = re.compile(r"(?<![\w)\]])([A-Za-z]:)?[/\\](?=\S)[^'\"`]*[/\\](?=\w)")
_KEPT = ("NAME", "NUMBER", "OP")


class _Word(NamedTuple):
    """A token's text, after redaction, and its position in the source."""

    text: str
    start: tuple[int, int]
    end: tuple[int, int]
    """``start`` and ``end`` are (line number, column) pairs."""


def blanked_lines(source: Sequence[str]) -> dict[int, str]:
    """Return a file's redacted lines by line number. Lines that cannot be tokenized are left out."""
    lines = defaultdict[int, str](str)
    previous_end = (0, 0)
    with ignoring(tokenize.TokenError, SyntaxError, ValueError):
        for word in _words(source):
            for number in range(word.start[0], word.end[0] + 1):
                if lines[number] and word.start != previous_end:
                    lines[number] += " "
                lines[number] += word.text
            previous_end = word.end
    return dict(lines)


def blanked_line(line: str) -> str:
    """Redact a single line when the rest of its file is not available."""
    if '"""' in line or "'''" in line:  # we cannot tell which side of the quotes is the string
        return BLANK
    return blanked_lines([f"{line.strip()}\n"]).get(1, "")


def blanked_message(message: str) -> str:
    """Redact a Dynamo guard or graph break reason, keeping the variable names that it quotes."""
    message = _VARIABLE.sub(lambda found: found["name"] or f"tensor {found['tensor']}", message)
    # The message of ``torch._dynamo.graph_break`` is the user's text, though it has no quotes.
    first_line = message.partition("\n")[0].partition("Message:")[0]
    return blanked_line(_NO_QUOTE.sub("", _FOLDERS.sub("", first_line)))


def _words(source: Sequence[str]) -> Iterator[_Word]:
    """Yield the tokens with strings redacted, except einsum-style patterns.

    From Python 3.12, an f-string consists of many tokens and can be nested.
    """
    open_strings: list[tuple[int, int]] = []
    called, previous = [""], ""
    for token in tokenize.generate_tokens(iter(source).__next__):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            open_strings.append(token.start)
        elif kind.endswith("STRING_END"):
            start = open_strings.pop()
            if not open_strings:
                yield _Word(BLANK, start, token.end)
        elif open_strings:
            continue
        elif kind == "STRING":
            is_a_pattern = called[-1] in _TAKES_A_PATTERN and _PATTERN.fullmatch(token.string)
            yield _Word(token.string if is_a_pattern else BLANK, token.start, token.end)
        elif kind in _KEPT:
            if token.string == "(":
                called.append(previous)
            elif token.string == ")" and len(called) > 1:
                called.pop()
            previous = token.string
            yield _Word(token.string, token.start, token.end)
        elif kind == "ERRORTOKEN" and token.string.strip():  # such as a quote that is never closed
            return
