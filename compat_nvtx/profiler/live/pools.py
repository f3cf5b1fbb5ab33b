"""Let the workers of an idle ``multiprocessing.Pool`` submit their records before the pool is terminated.

``terminate()``, which ends a ``with`` block, tells the workers to exit and then signals those that have not
done so yet. An idle worker often wins that race under plain Python, so a job cannot rely on its losing. A
pool that still has work is terminated at once.
"""

import functools
import os
from typing import Any

from ...internals.patches import around
from ..launcher import process_results as results

_patch = functools.partial(
    around,
    purpose="keep the last calls of a pool's workers",
    cause="a pool signals its workers while they are exiting",
    stage="run",
    loss="the last seconds of a pool's workers may be missing",
)


@_patch("multiprocessing.pool:_PoolCache.__setitem__")
def _note_a_task(tasks: Any, *_: object) -> None:
    """Note that the pool has been given a task. Some pools work only in an initializer that never returns."""
    tasks.compat_nvtx_owner = os.getpid()


@_patch("multiprocessing.pool:Pool.terminate")
def _let_idle_workers_exit(pool: Any) -> None:
    from multiprocessing.pool import ApplyResult, Pool

    # A result is ready a moment before it leaves the cache.
    is_idle = all(isinstance(each, ApplyResult) and each.ready() for each in pool._cache.copy().values())
    if is_idle and getattr(pool._cache, "compat_nvtx_owner", None) == os.getpid():
        pids = [worker.pid for worker in pool._pool.copy() if hasattr(worker, "pid")]  # a thread has none
        if results.is_expected_from(pids):
            Pool.close(pool)
            results.wait_while(lambda: results.is_expected_from(pids))


def install() -> None:
    _note_a_task.install()
    _let_idle_workers_exit.install()
