"""Sends itself a signal at many moments of a training loop, and prints those at which the exception was lost.

A signal's handler runs when a Python function starts. So that is where the moments are: a profile function
counts the starts of our functions, and has the handler run at the chosen one. A timer adds further ones,
which also fall inside native code.
"""

import _thread
import contextlib
import gc
import inspect
import os
import random
import signal
import sys

import torch

import compat_nvtx
from compat_nvtx import timing

OURS = os.path.dirname(compat_nvtx.__file__)
ERRORS = [KeyboardInterrupt, SystemExit, TimeoutError, RuntimeError, ValueError]
chance, raised = random.Random(0), []


def handler(*_):
    raised.append(chance.choice(ERRORS)())
    raise raised[-1]


def work(measuring):
    torch.set_grad_enabled(True)  # an exception can leave torch's own no_grad on
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
    optimizer, older = torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(4)
    with measuring():
        del older
        for batch in torch.utils.data.DataLoader(torch.ones(2, 4)):
            with compat_nvtx.NVTXRangeDecorator("batch {}", len(batch)):
                model(batch).sum().backward()
            cycles = [[] for _ in range(2000)]
            gc.collect(0)
            optimizer.step(lambda: len(cycles))  # noqa: B023


def at_start_of_our_function(number):
    starts = [0]

    def count(frame, event, _):
        # A generator seems to start when it is closed too, where no handler runs.
        is_a_function = not frame.f_code.co_flags & inspect.CO_GENERATOR
        if event == "call" and is_a_function and frame.f_code.co_filename.startswith(OURS):
            starts[0] += 1
            if starts[0] == number:
                sys.setprofile(None)
                _thread.interrupt_main(signal.SIGALRM)

    sys.setprofile(count)
    return starts


def is_lost(arm, measuring):
    raised.clear()
    # The last signal may have left a generator behind, and Python drops what is raised in its finalizer.
    gc.collect()
    try:
        try:
            arm()
            work(measuring)
        finally:
            sys.setprofile(None)
            signal.setitimer(signal.ITIMER_REAL, 0)
    except BaseException as error:
        if not raised:
            raise
        return error is not raised[0]
    return bool(raised)


def main(moments, measuring):
    signal.signal(signal.SIGALRM, handler)
    work(measuring)
    gc.freeze()  # so that each measurement is quick
    work(measuring)  # the first one after that looks for the frozen tensors
    starts = at_start_of_our_function(0)
    work(measuring)
    sys.setprofile(None)
    lost, delivered = [], 0
    for number in chance.sample(range(1, starts[0]), min(moments, starts[0] - 1)):
        lost += [number] * is_lost(lambda: at_start_of_our_function(number), measuring)  # noqa: B023
        delivered += len(raised)
    for _ in range(moments // 2):
        seconds = chance.uniform(1e-5, 0.004)
        if is_lost(lambda: signal.setitimer(signal.ITIMER_REAL, seconds), measuring) and is_ours(raised[0]):  # noqa: B023
            lost.append(seconds)
    print(f"delivered {delivered}, lost {lost}")


def is_ours(error):
    """Python drops an exception in torch's own finalizers too, with or without us."""
    return error.__traceback__.tb_frame.f_code.co_filename.startswith(OURS)


main(int(sys.argv[1]), timing.costs if sys.argv[2] == "costs" else contextlib.nullcontext)
