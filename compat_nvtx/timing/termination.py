"""Report at SIGTERM, with which schedulers, torchrun and nsys end a job."""

import os
import select
import signal
import threading
import time

from .at_exit import finish

_SECONDS_FOR_THE_MAIN_THREAD = 1.0
_reporting = threading.Lock()


def _is_ours() -> bool:
    return signal.getsignal(signal.SIGTERM) is _report_and_end


def _report_and_end(number: int, frame: object) -> None:
    # A program's own handler may call the one that it has replaced, and then still has its state to save.
    if _is_ours() and _reporting.acquire(blocking=False):
        finish()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _step_in(signals: int) -> None:
    """Python runs a handler in the main thread, which may be stuck in a wait for the device."""
    while True:
        was_ours = _is_ours()  # beforehand, as a program's own handler may put ours back
        if not select.select([signals], [], [], 0.2)[0]:
            continue
        if not (received := os.read(signals, 1)):
            return
        if received[0] == signal.SIGTERM and was_ours:
            time.sleep(_SECONDS_FOR_THE_MAIN_THREAD)
            if _is_ours() and _reporting.acquire(blocking=False):
                try:
                    finish()
                finally:
                    os._exit(128 + signal.SIGTERM)  # only the main thread could restore the default


def report_at_sigterm() -> None:
    signal.signal(signal.SIGTERM, _report_and_end)
    if os.name != "posix":
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    threading.Thread(target=_step_in, args=(reading,), name="compat_nvtx SIGTERM", daemon=True).start()

    def let_workers_die() -> None:
        """A Python handler would wait for the end of whatever native call a terminated worker is stuck in."""
        if _is_ours():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (theirs := signal.set_wakeup_fd(-1)) != writing:  # or the worker's signals would look like ours
            signal.set_wakeup_fd(theirs)

    os.register_at_fork(after_in_child=let_workers_die)
