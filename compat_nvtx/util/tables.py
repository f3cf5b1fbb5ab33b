"""Plain-text tables."""

import os
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, TextIO


class Cell(NamedTuple):
    """A text, and the number that it stands for, by which a page can sort."""

    text: str
    number: float | None = None

    def __str__(self) -> str:
        return self.text


def printable(text: object) -> str:
    """Users' text on one line, with no terminal escapes."""
    text = str(text)
    return text if text.isprintable() else "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    """Other spaces, and the joiners of Persian and of emoji, are parts of ordinary names."""
    return character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) == "Zs"


def show(text: str, file: TextIO) -> None:
    """In one write, so that the tables of several processes do not mingle. A reader may have had enough."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    try:
        file.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
        file.flush()
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:  # or Python would complain when it flushes at exit
            os.dup2(nowhere.fileno(), file.fileno())


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], align: str) -> str:
    """``align`` has a ``<`` or a ``>`` for each column."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        space = " " * (width - _width(cell))
        return cell + space if side == "<" else space + cell

    return "\n".join("  ".join(map(pad, row, widths, align)).rstrip() for row in cells)


def listed(parts: Sequence[str]) -> str:
    """As in "a, b, and c"."""
    return f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def some_of(names: Sequence[str], most: int) -> str:
    shown = ", ".join(shortened(name, 64) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def shortened(name: str, width: int = 48) -> str:
    """The end of a path says the most, so the middle goes."""
    name = printable(name)
    return name if len(name) <= width else f"{name[: width // 2 - 3]}...{name[-(width - width // 2) :]}"


def _scaled(value: float, step: int, prefixes: Sequence[str]) -> str:
    power = next(
        (power for power in range(len(prefixes)) if abs(value) < 999.5 * step**power), len(prefixes) - 1
    )
    return f"{value / step**power:.3g} {prefixes[power]}"


def si(value: float) -> str:
    """To three digits, as in "2.42 G"."""
    return _scaled(value, 1000, ["", *"kMGTPE"]).rstrip()


def in_bytes(value: float | None) -> str:
    return "-" if value is None else _scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])


def milliseconds(value: float | None) -> str:
    return duration(None if value is None else value / 1e3)


def in_words(value: float) -> str:
    """Milliseconds, for a sentence."""
    return " ".join(milliseconds(value).split())


def time_cell(value: float | None) -> Cell:
    return Cell(milliseconds(value), value)


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit in which ``seconds`` is from 1 to 1000, and how many of it make a second."""
    return next(
        ((unit, per) for unit, per in (("s", 1.0), ("ms", 1e3), ("us", 1e6)) if seconds * per >= 1),
        ("ns", 1e9),
    )


def duration(seconds: float | None) -> str:
    """Right-aligned, these line up on the decimal point."""
    if seconds is None:
        return "-"
    unit, per_second = time_unit(seconds)
    return f"{seconds * per_second:.2f} {unit:>2}"
