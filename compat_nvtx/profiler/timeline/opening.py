"""Open a file that a user gives us to show or to compare: one of ours, or a trace of ``torch.profiler``."""

import gzip
import io
import json
import os
import re
import zlib

from ...util import files
from ...util.errors import InputError
from ...util.files import FilePath, JsonFile
from ...util.signals import reraise_from_handler
from ..record import storing
from ..record.rows import Record

MAX_TRACE_BYTES = 2**30
_GZIP = b"\x1f\x8b"
_TRACE = re.compile(r'"traceEvents"\s*:|\A\s*\[\s*\{')
"""The format allows a bare array of events too."""


def read(path: FilePath) -> Record | JsonFile:
    """A trace comes as a record. The file is read once, so it can be a pipe."""
    name = os.fspath(path)
    text = _text_of(name)
    if _TRACE.search(text):
        from .summarising import record_of

        return record_of(text, name)
    if len(text) > files.MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than the limit of {files.MAX_FILE_BYTES >> 20} MiB")
    return files.parse_json(text, name)


def as_record(content: Record | JsonFile) -> Record:
    return content if isinstance(content, Record) else storing.from_file(content)


def read_record(path: FilePath) -> Record:
    return as_record(read(path))


def _text_of(name: str) -> str:
    too_large = InputError(f"{name} is larger than the limit of {MAX_TRACE_BYTES >> 20:,} MiB, unpacked")
    try:
        if os.path.getsize(name) > MAX_TRACE_BYTES:
            raise too_large
        with open(name, "rb") as file:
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
