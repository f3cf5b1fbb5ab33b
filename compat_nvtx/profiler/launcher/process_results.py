"""Under ``compat-nvtx run``, each process leaves its record in the job's folder, for one report."""

import dataclasses
import json
import os
import time
from collections.abc import Sequence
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
    """The process whose end has made ``mp.spawn`` or torchrun stop the others."""

    pid: int
    rank: int
    signal: str | None


@dataclasses.dataclass(frozen=True)
class ProcessResult:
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
    """The system may give a later process of the job the same id."""
    return Path(folder, f"{os.getpid()}-{_when_this_process_began()}{suffix}")


def announce() -> None:
    """Say that this process has a record, so that its loss is noticed."""
    if _FOLDER:
        with ignoring(OSError):
            _own_file(_FOLDER, _ANNOUNCED_BY_A_WORKER if worker() else _ANNOUNCED).touch()


def submit(result: ProcessResult, *, is_final: bool = True) -> bool:
    """Returns False if this process is of no job, has outlived it, or runs on another machine."""
    if _FOLDER:
        with ignoring(OSError):
            suffix = _FINAL if is_final else _INTERIM
            unfinished = _own_file(_FOLDER, f"{suffix}.unfinished")
            unfinished.write_text(json.dumps(result, default=_fields_of))
            unfinished.replace(_own_file(_FOLDER, suffix))
            return True
    return False


def _fields_of(value: Any) -> dict[str, object]:
    """``dataclasses.asdict`` takes ten times as long."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


class Inbox:
    """The launcher's side of the job's folder. It removes the files of each process that has ended."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: dict[str, ProcessResult] = {}
        self._interim_times: dict[Path, int] = {}
        self._unfinished: dict[str, bool] = {}
        """The processes that have announced a record and left no final one, and whether each is a worker."""

    @property
    def results(self) -> list[ProcessResult]:
        return list(self._latest.values())

    @property
    def lost(self) -> list[bool]:
        """For each process that has timed something and left no record, whether it is a worker."""
        return [is_worker for name, is_worker in self._unfinished.items() if name not in self._latest]

    def read(self) -> bool:
        """Returns whether a running process has saved a newer record."""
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
        """A signal ends a shell script at once, while a Python that it has started still makes its record."""
        deadline = time.monotonic() + _SECONDS_TO_DIE
        self.read()
        while self._running() and time.monotonic() < deadline:
            time.sleep(0.05)
            self.read()

    def close(self) -> int:
        """Take the last records. Returns how many processes still run, and so will report by themselves."""
        if not self._folder.is_dir():  # it was cleared away, so the processes have reported themselves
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
