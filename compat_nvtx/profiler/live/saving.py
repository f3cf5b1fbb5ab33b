"""Save a record in the job's folder every few seconds.

That record is all that remains if a signal kills the process. We install no handler for SIGTERM, since any
handler changes how a job ends: programs and libraries look up the installed handler and call it.
"""

import time
from collections import deque

from ...internals.fallbacks import warning_on_failure
from ...util import threads
from . import at_exit
from .session import sessions

SECONDS = 8
_SHARE_OF_THE_TIME = 0.03


def keep_saving() -> None:
    threads.start(_save_now_and_then)


def _save_now_and_then() -> None:
    """Save at intervals that double up to ``SECONDS``, so a short job loses at most half of its run."""
    started = time.monotonic()
    due = started + 1
    seconds = deque([0.0], maxlen=3)  # one saving can be slow by chance, as with a garbage collection in it
    while not at_exit.has_finished():
        threads.sleep(1)
        sessions.of_the_process.device.read_soon()
        if (now := time.monotonic()) >= due:
            began = time.thread_time()
            with warning_on_failure("run", "the record of a job that is killed may be old"):
                at_exit.submit_interim_record()
            seconds.append(time.thread_time() - began)
            due = now + max(min(now - started, SECONDS) - 1, min(seconds) / _SHARE_OF_THE_TIME)
