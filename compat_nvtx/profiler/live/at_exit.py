"""Print the table and write the requested files when the process exits, without using any collective.

Under ``compat-nvtx run``, the process submits its record instead, and the launcher does both.
"""

import atexit
import contextlib
import dataclasses
import mmap
import multiprocessing.util
import os
import sys

from ...internals.fallbacks import warning_on_failure
from ...internals.patches import Hook, around
from ...settings import SETTINGS
from ...util import signals
from ..launcher import outputs, processes, reporting
from ..launcher import process_results as results
from ..record.incidents import Ending
from ..record.rows import Record
from . import endings, process
from .device_clock import SECONDS_AT_EXIT
from .exports import interim_trace_text, trace_text
from .session import Session, sessions
from .snapshot import snapshot

_FILES = outputs.asked_for_by_variables()
_finished_in: int | None = None
_RESERVE_BYTES = 16 << 20
_reserve: list[mmap.mmap] = []
"""This is spare address space, which a job that has run out of memory releases to save its record."""


def finish() -> None:
    """Submit or print this process's final report, at most once."""
    global _finished_in
    session = sessions.of_the_process
    # A program that has started the timing itself also prints it itself.
    if has_finished() or not (SETTINGS.timing or (session.has_been_on and _FILES)):
        return
    _reserve.clear()
    _finished_in = os.getpid()
    # Leave a worker's signals alone. torch gives DataLoader workers signal handlers that Python
    # cannot see, and so could not restore.
    with contextlib.nullcontext() if processes.worker() else signals.postponed():
        _submit_or_report(session)


def has_finished() -> bool:
    return _finished_in == os.getpid()


def submit_interim_record() -> None:
    """Submit a snapshot from a background thread. It is reported if the process sends no later record."""
    session = sessions.of_the_process
    record = snapshot(session, waits=False, ending=endings.of_this_moment(session))
    record = dataclasses.replace(record, origin=process.origin())
    trace = None
    if "trace" in _FILES:
        with warning_on_failure("run", "a job that is killed will have no trace"):
            trace = interim_trace_text(session)
    results.submit(results.of_this_process(record, (), trace, process.interpreter()), is_final=False)


def _ending(session: Session, error: BaseException | None) -> Ending | None:
    """Finish measuring costs, and describe the fatal exception if there is one."""
    if session.costs is not None:
        with warning_on_failure("timing", "the last measurement of costs will be missing"):
            session.costs.finish_measuring()
    with warning_on_failure("timing", "the report will not say how the job has ended"):
        return None if error is None else endings.by_exception(session, error)
    return None


def _submit_or_report(session: Session) -> None:
    session.device.wait_at_most(SECONDS_AT_EXIT)
    error = endings.fatal_exception()
    ending = _ending(session, error)
    record = dataclasses.replace(snapshot(session, ending=ending), origin=process.origin())
    trace = None
    if "trace" in _FILES:
        with warning_on_failure("timing", "there will be no trace"):
            trace = trace_text(session)
    result = results.of_this_process(record, _notes(session, record), trace, process.interpreter())
    result = dataclasses.replace(
        result, steps_ended=session.clock.step, failed_child=endings.failed_child(error)
    )
    is_submitted = results.submit(result)
    # The stream may be closed or gone, or a signal may have interrupted a write to it.
    with signals.ignoring(OSError, ValueError, AttributeError, RuntimeError):
        sys.stdout.flush()
    has_something_to_say = record.has_something() or session.timeline or (result.notes and session.clock.step)
    if has_something_to_say and not is_submitted:
        reporting.report_alone(result, _FILES)


def _notes(session: Session, record: Record) -> list[str]:
    clock = session.clock
    if record.rows or clock.step >= clock.chosen.start or processes.worker():
        return []
    why = (
        session.loop.what_ends_a_step()
        if session.loop
        else "Only timing.step() ends a step, unless you pass --auto."
    )
    return [f"Timing was to begin at step {clock.chosen.start}, but {clock.step} steps ended. {why}"]


def _in_worker(_: object = None) -> None:
    # multiprocessing ends a forked worker without running atexit.
    multiprocessing.util.Finalize(None, finish, exitpriority=0)


@around(
    "multiprocessing.process:BaseProcess.run",
    purpose="see the exception that ends a worker",
    cause="from Python 3.12.4, a worker's finalizers run only after its exception has been dropped",
    stage="timing",
    loss="the report will not say how a worker has ended",
)
def _finish_a_failed_worker(worker: object) -> Hook:
    try:
        yield
    except BaseException:
        if worker is multiprocessing.current_process():
            finish()
        raise
    return None


def register() -> None:
    atexit.register(finish)
    if sys.version_info >= (3, 12, 4) and (SETTINGS.timing or _FILES):
        _finish_a_failed_worker.install()
    with signals.ignoring(OSError):
        _reserve.append(mmap.mmap(-1, _RESERVE_BYTES, access=mmap.ACCESS_COPY))
    multiprocessing.util.register_after_fork(_in_worker, _in_worker)
    # A spawned process imports its script before multiprocessing knows it for a child.
    if processes.worker() or "--multiprocessing-fork" in sys.orig_argv:
        _in_worker()
