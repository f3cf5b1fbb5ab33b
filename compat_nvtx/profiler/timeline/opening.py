"""Open a file to show or compare: a saved profile, a Chrome trace, or a report of Nsight Systems."""

import contextlib
import gc
import gzip
import io
import json
import os
import re
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ...util import files
from ...util.children import ChildError, run_child
from ...util.errors import InputError
from ...util.files import FilePath, JsonFile
from ...util.signals import reraise_from_handler
from ...util.tables import Progress
from ..record import storing
from ..record.rows import Record
from . import chrome, nsight
from .model import Trace
from .summarising import record_of

MAX_TRACE_BYTES = 2**30
_GZIP, _SQLITE = b"\x1f\x8b", b"SQLite format 3\0"
_SUFFIXES = (".json", ".json.gz", ".sqlite", ".nsys-rep")
_TRACE = re.compile(r'"traceEvents"\s*:|\A\s*\[\s*\{')
"""The format allows a bare array of events too."""


def files_among(paths: Iterable[str]) -> list[str]:
    """Expand each folder into its files, skipping an Nsight report whose SQLite export is there too."""
    found = []
    for path in paths:
        if not os.path.isdir(path):
            found.append(path)
            continue
        inside = sorted(each for each in Path(path).iterdir() if each.name.endswith(_SUFFIXES))
        if not inside:
            raise InputError(f"{path} is a folder with no file that ends in {', '.join(_SUFFIXES)}")
        found += [
            str(each)
            for each in inside
            if each.suffix != ".nsys-rep" or each.with_suffix(".sqlite") not in inside
        ]
    return found


def read(path: FilePath) -> Record | JsonFile:
    """Return a trace as a record, and other JSON as parsed. JSON is read only once, so it can be a pipe."""
    name = os.fspath(path)
    if name.endswith(".nsys-rep"):
        with _exported(name) as export:
            return _record_of(lambda _: _read_export(export), name)
    if (text := _text_of(name)) is None:
        return _record_of(lambda _: _read_export(name), name)
    if _TRACE.search(text):
        texts = [text]  # which the reader empties, as the text is the largest thing in memory
        del text
        return _record_of(lambda progress: chrome.read(texts.pop(), progress), name)
    if len(text) > files.MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than the limit of {files.MAX_FILE_BYTES >> 20} MiB")
    return files.parse_json(text, name)


def as_record(content: Record | JsonFile) -> Record:
    return content if isinstance(content, Record) else storing.from_file(content)


def read_record(path: FilePath) -> Record:
    return as_record(read(path))


def by_rank(records: Sequence[Record], paths: Sequence[str]) -> dict[int, Record]:
    """Return the records by their ranks, or raise if the files at ``paths`` are not one job's ranks."""
    found: dict[int, Record] = {}
    for path, record in zip(paths, records, strict=True):
        if record.rank is None or record.rank in found:
            problem = "has no rank" if record.rank is None else f"is of rank {record.rank} too"
            raise InputError(f"{path} {problem}; several files must be those of one job's ranks")
        found[record.rank] = record
    return found


def _record_of(read_trace: Callable[[Progress], Trace], name: str) -> Record:
    was_collecting = gc.isenabled()
    gc.disable()  # a trace has millions of objects, so collections would take a third of the time
    try:
        with Progress(f"Reading {os.path.basename(name)}") as progress:
            trace = read_trace(progress)
            if not (trace.threads or trace.unlaunched):
                raise InputError(f"{name} is a trace, but has no op, kernel or range")
            progress.show("adding up its ranges")
            return record_of(trace, os.path.basename(name))
    except InputError:
        raise
    except (
        sqlite3.Error,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        reraise_from_handler(error)
        raise InputError(f"{name} is a damaged trace ({error!s:.100})") from None
    finally:
        if was_collecting:
            gc.enable()


def _read_export(path: str) -> Trace:
    with contextlib.closing(
        sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)
    ) as database:
        return nsight.read(database)


@contextlib.contextmanager
def _exported(report: str) -> Iterator[str]:
    if not os.path.isfile(report):
        raise InputError(f"cannot read {report}: there is no such file")
    if not shutil.which("nsys"):
        raise InputError(
            f"only Nsight Systems can read {report}, and its nsys is not on the PATH. Where it is, run"
            f" `nsys export --type=sqlite {os.path.basename(report)}`, and give us the .sqlite file"
        )
    with tempfile.TemporaryDirectory() as folder:
        export = os.path.join(folder, "export.sqlite")
        try:
            run_child(
                ["nsys", "export", "--type=sqlite", f"--output={export}", os.path.abspath(report)],
                timeout=None,
            )
        except ChildError as error:
            raise InputError(f"nsys could not export {report}: {error}") from None
        yield export


def _text_of(name: str) -> str | None:
    """Return the file's decompressed text, or None for an SQLite database, which is read in place."""
    too_large = InputError(f"{name} is larger than the limit of {MAX_TRACE_BYTES >> 20:,} MiB, unpacked")
    try:
        with open(name, "rb") as file:
            if file.peek(len(_SQLITE)).startswith(_SQLITE):
                return None
            if os.path.getsize(name) > MAX_TRACE_BYTES:
                raise too_large
            stream: io.BufferedIOBase = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
            data = files.read_up_to(stream, MAX_TRACE_BYTES + 1)
    except (OSError, zlib.error) as error:
        reraise_from_handler(error)
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_TRACE_BYTES:
        raise too_large
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if b'"traceEvents"' not in data:
            raise InputError(f"{name} is damaged: it is not JSON ({error})") from None
        # The profiler writes some names of Python's functions as garbage.
        return data.decode(errors="replace")
