"""Run a program under recorder.c, which stands in for a profiler wherever there is a C compiler."""

import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import processes
from .events import MARK, PUSH_POP, START_END, Event, with_paths

COMPILER = shutil.which("cc") if sys.platform == "linux" else None
_KINDS = {"mark": MARK, "push": PUSH_POP, "start": START_END}


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="recorder")


@functools.cache
def library():
    """With this in ``NVTX_INJECTION64_PATH``, a profiler is attached."""
    built = Path(_folder().name, "recorder.so")
    subprocess.run([COMPILER, "-shared", "-fPIC", "-o", built, Path(__file__).with_suffix(".c")], check=True)
    return str(built)


def record(*arguments, **settings):
    with tempfile.NamedTemporaryFile("r") as file:
        attached = {"NVTX_INJECTION64_PATH": library(), "NVTX_RECORDER_FILE": file.name}
        processes.run(*arguments, **{"on": True, **attached, **settings})
        return _read(file)


def _text(field):
    return bytes.fromhex(field[1:]).decode()


def _read(lines):
    events, stacks, started, categories = [], {}, {}, {}
    for line in sorted(map(str.split, lines), key=lambda line: int(line[1])):
        call, time, process, thread, domain, number, category, color, payload, name = line
        stack = stacks.setdefault((thread, domain), [])
        if call == "category":
            categories[process, domain, category] = _text(name)
        elif call == "pop":
            assert stack, "a pop without a push"
            stack.pop().end = int(time)
        elif call == "end":
            started.pop((process, number)).end = int(time)
        else:
            style = categories.get((process, domain, category), int(category) or None), int(color) or None
            value = None if payload == "-" else float(payload)
            event = Event(
                _text(name), _KINDS[call], int(time), None, int(thread), _text(domain) or None, *style, value
            )
            events.append(event)
            if call == "push":
                stack.append(event)
            elif call == "start":
                started[process, number] = event
    return with_paths(events)
