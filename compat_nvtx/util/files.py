"""Read and write users' JSON and CSV files safely."""

import csv
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .errors import InputError
from .signals import ignoring, reraise_from_handler

MAX_FILE_BYTES = 32 * 2**20
_PIECE_BYTES = 2**20
FilePath = str | os.PathLike[str]


def _descriptor_of(path: FilePath) -> int | None:
    """Return the file descriptor that a path such as ``/dev/stdout`` names, or None.

    Such a path may be redirected to a log file, which must not be replaced.
    """
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def is_a_stream(path: FilePath) -> bool:
    """Return whether the path is a descriptor or exists without being a regular file, as a pipe does."""
    return _descriptor_of(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def _append(path: FilePath, data: bytes) -> None:
    if (descriptor := _descriptor_of(path)) is not None:
        for stream in (sys.stdout, sys.stderr):
            with ignoring(AttributeError, ValueError):
                stream.flush()
        descriptor = os.dup(descriptor)
    else:  # fail, rather than block, on a named pipe that has no reader
        descriptor = os.open(path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
        if sys.platform != "win32":
            os.set_blocking(descriptor, True)
    with open(descriptor, "wb") as file:
        file.write(data)


def write_atomically(path: FilePath, text: str) -> None:
    """Write ``text`` so that a crash leaves either the old file or the complete new one.

    A stream is written to directly.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    data = text.encode(errors="backslashreplace")
    try:
        if is_a_stream(path):
            _append(path, data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        reraise_from_handler(error)
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with ignoring(OSError):
            temporary.unlink()


def require_writable(path: FilePath) -> None:
    """Raise ``InputError`` if the path is a folder or its folder cannot be written to."""
    target = Path(os.path.abspath(path))
    if os.path.isdir(target):
        raise InputError(f"cannot write {os.fspath(path)}: it is a folder")
    folder = next(parent for parent in target.parents if os.path.exists(parent))
    if not is_a_stream(target) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {os.fspath(path)}: {folder} is not a folder that can be written to")


def versioned(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    """Add the format name and version that ``JsonFile.versioned`` checks."""
    return {"format": f"compat_nvtx {kind}", "version": version, **content}


def write_json(path: FilePath, content: object, *, indent: int | None = 2) -> None:
    write_atomically(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


class JsonFile(NamedTuple):
    """The parsed content of a JSON file, with its name for error messages."""

    name: str
    content: Any

    def kind(self) -> str | None:
        """Return the file's declared format without our prefix, or None if it declares none."""
        stated = self.content.get("format") if isinstance(self.content, dict) else None
        return stated.removeprefix("compat_nvtx ") if isinstance(stated, str) else None

    def versioned(self, kind: str, newest: int) -> tuple[int, dict[str, Any]]:
        """Validate the format and the version, and return the version and the remaining content."""
        if self.kind() != kind:
            raise InputError(
                f'{self.name} is damaged or of another kind: it lacks "format": "compat_nvtx {kind}"'
            )
        content = {name: value for name, value in self.content.items() if name != "format"}
        version = content.pop("version", None)
        if type(version) is not int or version < 1:
            raise InputError(f"{self.name} is damaged: its format version is {version!r}")
        if version > newest:
            raise InputError(
                f"{self.name} has format version {version}, newer than this release's {newest};"
                " upgrade compat_nvtx"
            )
        return version, content


def read_up_to(stream: io.BufferedIOBase, limit: int) -> bytearray:
    """Read until ``limit`` bytes or the end of the stream. The last chunk may exceed the limit.

    This reads in chunks because ``read(limit)`` would allocate the whole limit at once.
    """
    data = bytearray()
    with ignoring(EOFError):  # keep what can be read of a truncated compressed file
        while len(data) < limit and (piece := stream.read1(_PIECE_BYTES)):
            data += piece
    return data


def read_json(path: FilePath) -> JsonFile:
    """Read a JSON file in UTF-8, UTF-16 or UTF-32. It is read only once, so it can be a pipe."""
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = read_up_to(file, MAX_FILE_BYTES + 1)
    except OSError as error:
        reraise_from_handler(error)
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return parse_json(data, name)


def parse_json(data: str | bytes | bytearray, name: str) -> JsonFile:
    try:
        return JsonFile(name, json.loads(data))
    except (ValueError, RecursionError) as error:
        reraise_from_handler(error)
        raise InputError(f"{name} is damaged: it is not JSON ({error})") from None


def write_csv(path: FilePath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_MINIMAL).writerows(
        [header, *([_cell(value) for value in row] for row in rows)]
    )
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    mark = "" if text.getvalue().isascii() else "\ufeff"
    write_atomically(path, mark + text.getvalue())


def _cell(value: object) -> object:
    """Escape a CSV value.

    A leading apostrophe keeps a spreadsheet from reading text as a formula, a number or a date.
    """
    if isinstance(value, str):  # escape control characters, so that printing the file is safe
        value = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], value)
    if isinstance(value, str) and (
        value.lstrip()[:1] in tuple("=+-@'0123456789") or value[:1] in ("\t", "\r")
    ):
        return f"'{value}"
    return value
