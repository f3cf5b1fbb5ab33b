"""Ends a pool in the state that the argument names, and prints whether anything has closed it first."""

import multiprocessing.pool
import multiprocessing.util
import sys
import threading
import time

from compat_nvtx import NVTXRangeDecorator as R

context = multiprocessing.get_context("fork")
has_begun, closed, close = context.Event(), [], multiprocessing.pool.Pool.close
multiprocessing.pool.Pool.close = lambda pool: (closed.append(pool), close(pool))


def work(_=None):
    with R("task"):
        pass


def exit_slowly():
    """Make the worker lose the race with the pool's signal."""
    multiprocessing.util.Finalize(None, time.sleep, (0.5,), exitpriority=1)


def work_for_ever():
    work()
    has_begun.set()
    threading.Event().wait()


match sys.argv[1]:
    case "idle":
        with context.Pool(2, exit_slowly) as pool:
            pool.map(work, range(100))
            list(pool.imap_unordered(work, range(10)))
            pool.apply(work)
    case "busy":
        with context.Pool(1) as pool:
            pool.apply_async(work_for_ever)
            has_begun.wait()
    case "initializing":
        with context.Pool(1, work_for_ever):
            has_begun.wait()
    case "untimed":
        with context.Pool(1) as pool:
            pool.map(abs, range(4))
    case "threads":
        with multiprocessing.pool.ThreadPool(1) as pool:
            pool.map(work, range(4))
print("closed" if closed else "not closed")
