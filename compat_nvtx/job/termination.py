"""Report at SIGTERM, with which schedulers, torchrun and nsys end a job."""

import _thread
import os
import select
import signal
import sys
import threading
import time

from ..signals import reraise_from_handler
from ..timing.at_exit import finish

_SECONDS_FOR_THE_MAIN_THREAD = 1.0
_FIRST_DESCRIPTOR = 200
_reporting = threading.Lock()
_pipe: list[int] = []


def _is_ours() -> bool:
    return signal.getsignal(signal.SIGTERM) is _report_and_end


def _report_and_end(number: int, frame: object) -> None:
    # A program's own handler may call the one that it has replaced, and then still has its state to save.
    if _is_ours() and _reporting.acquire(blocking=False):
        try:
            finish("SIGTERM")
        finally:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


def _step_in(signals: int) -> None:
    """Python runs a handler in the main thread, which may be stuck in a wait for the device."""
    while True:
        was_ours = _is_ours()  # beforehand, as a program's own handler may put ours back
        try:
            if not select.select([signals], [], [], 0.2)[0]:
                continue
            received = os.read(signals, 1)
        except (OSError, ValueError) as error:  # the program has closed all descriptors
            reraise_from_handler(error)
            return
        if not received:
            return
        if received[0] == signal.SIGTERM and was_ours:
            time.sleep(_SECONDS_FOR_THE_MAIN_THREAD)
            if _is_ours() and _reporting.acquire(blocking=False):
                try:
                    finish("SIGTERM")
                finally:
                    os._exit(128 + signal.SIGTERM)  # only the main thread could restore the default


def report_at_sigterm() -> None:
    """Unless the program has chosen what SIGTERM does."""
    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return
    signal.signal(signal.SIGTERM, _report_and_end)
    if sys.platform != "win32" and not _pipe:
        _pipe[:] = map(_out_of_the_way, os.pipe())
        os.set_blocking(_pipe[1], False)
        if (theirs := signal.set_wakeup_fd(_pipe[1], warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(theirs)
        _thread.start_new_thread(_step_in, (_pipe[0],))


def _out_of_the_way(descriptor: int) -> int:
    """So that the program's own files get the numbers that they would without us."""
    import fcntl

    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR)
    except OSError as error:
        reraise_from_handler(error)
        return descriptor
    os.close(descriptor)
    return moved


def forget() -> None:
    """A forked child has our handler but not our thread, and its signals would look like its parent's."""
    if _is_ours():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _pipe and (theirs := signal.set_wakeup_fd(-1)) != _pipe[1]:
        signal.set_wakeup_fd(theirs)
    _pipe.clear()
