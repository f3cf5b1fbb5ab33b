"""Pass each process's record to the launcher of ``compat-nvtx run`` through a shared folder."""

import dataclasses
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...settings import JOB
from ...util.signals import ignoring
from ...util.typed_json import from_json
from ..record.rows import Record
from .cpu_peaks import Interpreter
from .processes import is_running, worker

_FOLDER = os.environ.get(JOB)
_SECONDS_TO_DIE = 8
_ANNOUNCED, _ANNOUNCED_BY_A_WORKER, _INTERIM, _FINAL = ".announced", ".worker", ".interim", ".json"
_began: dict[int, int] = {}


@dataclasses.dataclass(frozen=True)
class FailedChild:
    """This identifies the process whose failure made ``mp.spawn`` or torchrun stop the others."""

    pid: int
    rank: int
    signal: str | None


@dataclasses.dataclass(frozen=True)
class ProcessResult:
    """This is what one process sends to the launcher: its record, notes, trace and identity."""

    record: Record
    notes: tuple[str, ...] = ()
    trace: str | None = None
    interpreter: Interpreter | None = None
    is_worker: bool = False
    pid: int = 0
    began: int = 0
    ended: int = 0
    steps_ended: int = 0
    failed_child: FailedChild | None = None


def of_this_process(
    record: Record, notes: Sequence[str], trace: str | None, interpreter: Interpreter
) -> ProcessResult:
    return ProcessResult(
        record,
        tuple(notes),
        trace,
        interpreter,
        is_worker=worker() is not None,
        pid=os.getpid(),
        began=_when_this_process_began(),
        ended=time.time_ns(),
    )


def _when_this_process_began() -> int:
    return _began.setdefault(os.getpid(), time.time_ns())


_when_this_process_began()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_when_this_process_began)


def _own_file(folder: str, suffix: str) -> Path:
    """Return this process's file in the folder. The name includes the start time, since PIDs are reused."""
    return Path(folder, f"{os.getpid()}-{_when_this_process_began()}{suffix}")


def announce() -> None:
    """Tell the launcher that this process has a record, so that it notices if none arrives."""
    if _FOLDER:
        with ignoring(OSError):
            _own_file(_FOLDER, _ANNOUNCED_BY_A_WORKER if worker() else _ANNOUNCED).touch()


def submit(result: ProcessResult, *, is_final: bool = True) -> bool:
    """Write the result to the job's folder. Return False if there is no job or its folder is unreachable."""
    if _FOLDER:
        with ignoring(OSError):
            suffix = _FINAL if is_final else _INTERIM
            unfinished = _own_file(_FOLDER, f"{suffix}.unfinished")
            unfinished.write_text(json.dumps(result, default=_fields_of))
            unfinished.replace(_own_file(_FOLDER, suffix))
            return True
    return False


def is_expected_from(workers: Sequence[int]) -> bool:
    """Return whether one of these PIDs is a running worker that has yet to submit the record it announced."""
    if _FOLDER:
        with ignoring(OSError):
            for pid in workers:
                for path in Path(_FOLDER).glob(f"{pid}-*{_ANNOUNCED_BY_A_WORKER}"):
                    if is_running(pid) and not path.with_suffix(_FINAL).exists():
                        return True
    return False


def wait_while(is_dying: Callable[[], object]) -> None:
    """Wait for exiting processes, but not for one that hangs."""
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while is_dying() and time.monotonic() < deadline:
        time.sleep(0.01)


def _fields_of(value: Any) -> dict[str, object]:
    """Return a dataclass's fields as a dict, about ten times faster than ``dataclasses.asdict``."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


class Inbox:
    """The launcher uses this to collect the results that processes write to the job's folder.

    It keeps the latest interim or final result of each process, and deletes a process's files once it has
    read the final one.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: dict[str, ProcessResult] = {}
        self._interim_times: dict[Path, int] = {}
        self._unfinished: dict[str, bool] = {}
        """This maps each process that announced a record but has not finished to whether it is a worker."""

    @property
    def results(self) -> list[ProcessResult]:
        return list(self._latest.values())

    @property
    def lost(self) -> list[bool]:
        """Return one flag per process that timed something but left no record: True if it was a worker."""
        return [is_worker for name, is_worker in self._unfinished.items() if name not in self._latest]

    def read(self) -> bool:
        """Read new files, and return whether a running process has saved a newer interim record."""
        has_news = False
        with ignoring(OSError):  # the job may have cleared the folder away
            for path in sorted(self._folder.iterdir(), key=lambda path: path.suffix == _FINAL):
                if path.suffix in (_ANNOUNCED, _ANNOUNCED_BY_A_WORKER):
                    self._unfinished[path.stem] = path.suffix == _ANNOUNCED_BY_A_WORKER
                elif path.suffix == _INTERIM:
                    has_news |= self._read_interim(path)
                elif path.suffix == _FINAL:
                    self._read_final(path)
        return has_news

    def _read_interim(self, path: Path) -> bool:
        modified = path.stat().st_mtime_ns
        has_ended = path.stem in self._latest and path.stem not in self._unfinished
        if has_ended or self._interim_times.get(path) == modified:
            return False
        self._interim_times[path], self._latest[path.stem] = modified, _read(path)
        return True

    def _read_final(self, path: Path) -> None:
        self._latest[path.stem] = _read(path)
        self._unfinished.pop(path.stem, None)
        for suffix in (_ANNOUNCED, _ANNOUNCED_BY_A_WORKER, _INTERIM, _FINAL):
            path.with_suffix(suffix).unlink(missing_ok=True)

    def _running(self) -> list[str]:
        return [name for name in self._unfinished if is_running(int(name.partition("-")[0]))]

    def wait_for_the_dying(self) -> None:
        """Wait briefly for exiting processes: a signal kills a shell script before its child has saved."""

        def running() -> list[str]:
            self.read()
            return self._running()

        wait_while(running)

    def close(self) -> int:
        """Read the last records, and return how many processes still run and will report on their own."""
        if not self._folder.is_dir():  # it was deleted, so the processes reported on their own
            for name in self._unfinished:
                self._latest.pop(name, None)
            self._unfinished.clear()
            return 0
        self._folder = self._folder.rename(self._folder.with_name("closed"))
        self.read()
        running = self._running()
        for name in running:
            del self._unfinished[name]
            self._latest.pop(name, None)
        return len(running)


def _read(path: Path) -> ProcessResult:
    return from_json(ProcessResult, json.loads(path.read_bytes()), path.name)
