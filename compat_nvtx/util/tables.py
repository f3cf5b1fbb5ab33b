"""Format plain-text tables, and the numbers and names in them."""

import os
import sys
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, TextIO


class Cell(NamedTuple):
    """The text of a table cell, and the number by which an HTML table can sort it."""

    text: str
    number: float | None = None

    def __str__(self) -> str:
        return self.text


def printable(text: object) -> str:
    """Return the text on one line, with control characters escaped."""
    text = str(text)
    return text if text.isprintable() else "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    """Return whether the character is safe to print, as Unicode spaces and joiners also are."""
    return character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) == "Zs"


def show(text: str, file: TextIO) -> None:
    """Print ``text`` in one write, so that several processes do not interleave. Ignore a closed pipe."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    try:
        file.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
        file.flush()
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:  # avoid a second error when Python flushes at exit
            os.dup2(nowhere.fileno(), file.fileno())


class Progress:
    """One line on a terminal's stderr, which each message overwrites and the end of the block erases."""

    def __init__(self, title: str) -> None:
        self._title, self._is_shown = shortened(title), False

    def show(self, message: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            self._is_shown = True
            print(f"\r\x1b[K{self._title}: {message}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _width(text: str) -> int:
    """Return how many terminal columns the text occupies."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], align: str) -> str:
    """Format an aligned table. ``align`` has one ``<`` (left) or ``>`` (right) for each column."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        space = " " * (width - _width(cell))
        return cell + space if side == "<" else space + cell

    return "\n".join("  ".join(map(pad, row, widths, align)).rstrip() for row in cells)


def listed(parts: Sequence[str]) -> str:
    """Join the parts as in "a, b, and c"."""
    return f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def some_of(names: Sequence[str], most: int) -> str:
    """Join the first ``most`` names, and say how many more there are."""
    shown = ", ".join(shortened(name, 64) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def shortened(name: str, width: int = 48) -> str:
    """Shorten a name to ``width`` by removing its middle, since the end of a path matters most."""
    name = printable(name)
    return name if len(name) <= width else f"{name[: width // 2 - 3]}...{name[-(width - width // 2) :]}"


def _scaled(value: float, step: int, prefixes: Sequence[str]) -> str:
    power = next(
        (power for power in range(len(prefixes)) if abs(value) < 999.5 * step**power), len(prefixes) - 1
    )
    return f"{value / step**power:.3g} {prefixes[power]}"


def si(value: float) -> str:
    """Format a value with three significant digits and an SI prefix, as in "2.42 G"."""
    return _scaled(value, 1000, ["", *"kMGTPE"]).rstrip()


def in_bytes(value: float | None) -> str:
    return "-" if value is None else _scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])


def milliseconds(value: float | None) -> str:
    """Format a value in milliseconds as a duration for a table."""
    return duration(None if value is None else value / 1e3)


def in_words(value: float) -> str:
    """Format a value in milliseconds as a duration for a sentence, without padding."""
    return " ".join(milliseconds(value).split())


def time_cell(value: float | None) -> Cell:
    return Cell(milliseconds(value), value)


def time_unit(seconds: float) -> tuple[str, float]:
    """Return the largest unit in which ``seconds`` is at least 1, and how many of it make a second."""
    return next(
        ((unit, per) for unit, per in (("s", 1.0), ("ms", 1e3), ("us", 1e6)) if seconds * per >= 1),
        ("ns", 1e9),
    )


def duration(seconds: float | None) -> str:
    """Format a duration so that right-aligned values line up on the decimal point."""
    if seconds is None:
        return "-"
    unit, per_second = time_unit(seconds)
    return f"{seconds * per_second:.2f} {unit:>2}"
