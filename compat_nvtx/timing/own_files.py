"""The files that the variables ask for. All processes of a job have the same names, and each keeps a file."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..settings import FILE_VARIABLES, JOB_BEGAN
from ..signals import ignoring, reraise_from_handler
from .processes import rank, with_tag, worker

_SECONDS_FOR_THE_LOCK = 1.0

# Resolved now, as the program may change its directory.
FILES = {
    kind: os.path.abspath(os.environ[name]) for kind, name in FILE_VARIABLES.items() if os.environ.get(name)
}
if FILES:
    os.environ.setdefault(JOB_BEGAN, str(time.time_ns()))  # whatever this process starts is of its job


def write(path: str, writer: Callable[[Path], Path], *, is_empty: bool) -> Path | None:
    """A file that has been written since the job began is another process's, so ours gets our id."""
    wanted = with_tag(path, "pid", worker())
    with _locked(wanted.parent):
        if _is_of_this_job(with_tag(wanted, "rank", rank())):
            return None if is_empty else writer(with_tag(wanted, "pid", os.getpid()))
        return writer(wanted)


def _is_of_this_job(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_mtime_ns >= int(os.environ[JOB_BEGAN])
    except (OSError, KeyError, ValueError) as error:
        reraise_from_handler(error)
        return False


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Where the system can. Processes of one job often end at the same moment.

    Whoever holds the lock for longer than a write takes is no process of ours, and is not waited for.
    """
    with contextlib.ExitStack() as undo:
        if sys.platform != "win32":
            import fcntl

            with ignoring(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                undo.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                deadline = time.monotonic() + _SECONDS_FOR_THE_LOCK
                while time.monotonic() < deadline:
                    with ignoring(BlockingIOError):
                        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
        yield
