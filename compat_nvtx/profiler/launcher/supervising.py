"""Run the job's command, and forward the signals that were sent only to the launcher."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...util.errors import InputError

_Job = subprocess.Popen[Any]
_Start = Callable[..., _Job]
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
# A terminal or a scheduler signals every process of the job, and the command must not get that twice. So a
# bystander passes on the signals that it has not had itself. If we are killed, it kills the command.
_BYSTANDER = """
import os, signal, sys, time
command = int(input())
try:
    for number in map(int, sys.stdin):
        time.sleep(0.05)
        signal.sigwait([number]) if number in signal.sigpending() else os.kill(command, number)
    os.kill(command, signal.SIGKILL)
except ProcessLookupError:
    pass
"""


def run_to_its_end(
    command: Sequence[str], environment: Mapping[str, str], now_and_then: Callable[[], object]
) -> int:
    """Run the command and return its exit status, which is negative if a signal killed it."""
    with _passing_signals_on() as start:
        try:
            job = start(functools.partial(subprocess.Popen, command, env=environment, close_fds=False))
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror or error}") from None
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return job.wait(timeout=1)
            now_and_then()


@contextlib.contextmanager
def _passing_signals_on() -> Iterator[Callable[[_Start], _Job]]:
    with contextlib.ExitStack() as undo:
        if sys.platform == "win32":  # the console sends Ctrl-C to the command too
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: None))
            yield lambda start: start()
            return
        numbers = [signal.Signals[name] for name in _PASSED_ON]
        numbers = [each for each in numbers if signal.getsignal(each) != signal.SIG_IGN]  # as under nohup
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        try:
            bystander = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BYSTANDER],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        undo.enter_context(bystander)
        undo.callback(bystander.kill)

        def tell(number: int, _: object = None) -> None:
            with contextlib.suppress(OSError):
                bystander.stdin.write(b"%d\n" % number)  # type: ignore[union-attr]

        def handle_by(handler: Callable[[int, object], None]) -> None:
            for number in numbers:
                undo.callback(signal.signal, number, signal.signal(number, handler))

        def begin(start: _Start) -> _Job:
            """Start the command. The child reports its own PID, as it may run long before we resume."""
            early: list[int] = []
            handle_by(lambda number, _: early.append(number))
            job = start(preexec_fn=lambda: tell(os.getpid()))
            handle_by(tell)
            for number in early:
                tell(number)
            return job

        yield begin


def exit_status(status: int) -> int:
    """Return the status for ``sys.exit``, or re-raise the signal that killed the command, unless SIGINT."""
    if status >= 0:
        return status
    if -status != signal.SIGINT and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or our core would replace the command's
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return 128 - status
