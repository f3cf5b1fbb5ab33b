"""The audit's advice deletes nothing but profiling, and names what has really made a function fall back."""

import contextlib
import threading
import time

import pytest
import torch

from compat_nvtx.audit import audit
from support.versions import needs

X, STATE, TIMES, LOCK = torch.ones(2, 2), {"step": 0}, [], threading.Lock()


@contextlib.contextmanager
def null(name):
    yield


@contextlib.contextmanager
def switched_range(name):
    if STATE["step"]:
        torch.cuda.nvtx.range_push(name)
    try:
        yield
    finally:
        if STATE["step"]:
            torch.cuda.nvtx.range_pop()


class Stopwatch:
    def __init__(self, name):
        self.name = name

    def __enter__(self):
        self.start = time.perf_counter()
        return self

    def __exit__(self, *exception):
        print(f"{self.name}: {time.perf_counter() - self.start}", end="")


@contextlib.contextmanager
def timed_and_sets_state(name):
    if STATE["step"] < 0:
        time.perf_counter()
    STATE["name"] = name
    yield


@contextlib.contextmanager
def timed_and_logs_to_a_list(name):
    yield
    TIMES.append(time.perf_counter())


@contextlib.contextmanager
def profiled_without_gradients(name):
    with torch.no_grad():
        yield


@contextlib.contextmanager
def timed_under_a_lock(name):
    with LOCK:
        yield


class ProfilerThatSwallows(Stopwatch):
    def __exit__(self, *exception):
        return True


class TimerThatCounts(Stopwatch):
    def __enter__(self):
        STATE["step"] += 0
        self.start = 0


def around_a_branch(context):
    def model(x):
        with context("block"):
            x = x @ x
            if x.sum() > 0:
                x = x + 1
        return x @ x

    return model


def replacements(report):
    return [each.replacement for each in report.breaks if each.source.startswith("with context")]


@pytest.mark.parametrize("context", [null, switched_range, Stopwatch])
def test_a_context_that_only_profiles_is_named_around_a_branch(context):
    assert replacements(audit(around_a_branch(context), X)) == ["with NVTXRangeDecorator('block'):"]


@pytest.mark.parametrize(
    "context",
    [
        timed_and_sets_state,
        timed_and_logs_to_a_list,
        profiled_without_gradients,
        timed_under_a_lock,
        ProfilerThatSwallows,
        TimerThatCounts,
    ],
)
def test_a_context_that_does_more_is_never_replaced(context):
    report = audit(around_a_branch(context), X)
    assert not report.ok and not any(replacements(report))


def test_a_context_whose_result_is_used_is_never_replaced():
    def model(x):
        with Stopwatch("block") as watch:
            x = x @ x
        return x, watch.start

    (found,) = (each for each in audit(model, X).breaks if "Stopwatch" in each.source)
    assert (found.cause, found.replacement) == ("profiling", None)


@needs("torch>=2.6", "earlier releases do not always say so")
def test_a_fallback_keeps_torchs_reason():
    def model(x):
        for _ in range(2):
            print(end="")
            x = x @ x
        return x

    report = audit(model, X)
    assert "loop" in report.fallbacks[0].reason and "print" in report.fallbacks[0].reason
    assert "loop" not in report.breaks[0].reason


def test_a_disabled_function_is_deliberate():
    experts = torch.compiler.disable(lambda x: x @ x)
    report = audit(lambda x: experts(x.sin()).cos(), X)
    (found,) = report.breaks
    assert (found.cause, found.hints) == ("deliberate", ()) and "Graph break, deliberate" in str(report)
    assert "emove" not in str(report)
