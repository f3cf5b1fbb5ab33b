"""Leave a record in the job's folder every few seconds, since nothing announces SIGKILL or ``os._exit``."""

import _thread
import time
from collections import deque

from ..internals.fallbacks import or_give_up
from ..timing import at_exit
from ..timing.session import sessions

SECONDS = 8
_SHARE_OF_THE_TIME = 0.03


def keep_saving() -> None:
    _thread.start_new_thread(_save_now_and_then, ())


def _save_now_and_then() -> None:
    due = time.monotonic() + 1
    seconds = deque([0.0], maxlen=3)  # one saving can be slow by chance, as with a garbage collection in it
    while not at_exit.has_finished():
        time.sleep(1)
        sessions.of_the_process.device.read_soon()
        if time.monotonic() >= due:
            began = time.thread_time()
            with or_give_up("run", "the record of a job that is killed may be old"):
                at_exit.hand_in_so_far()
            seconds.append(time.thread_time() - began)
            due = time.monotonic() + max(SECONDS - 1, min(seconds) / _SHARE_OF_THE_TIME)
