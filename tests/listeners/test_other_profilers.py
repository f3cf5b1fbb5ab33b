"""The profilers that keep a stack of names for each thread: torch's Cuspy, and Triton's Proton."""

import contextlib
import contextvars
import importlib.util
import json
import threading

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import range_end, range_pop, range_push, range_start
from compat_nvtx.environment import TORCH
from support import processes
from support.counted import compiled
from support.program_files import programs_beside
from support.versions import inner_ranges, needs

PROGRAMS = programs_beside(__file__)


class Observer:
    """As Cuspy's, which needs a GPU: a pop ends this thread's latest push."""

    def __init__(self):
        self.stacks, self.paths = {}, []

    def stack(self):
        return self.stacks.setdefault(threading.get_ident(), [])

    def push_annotation(self, name):
        self.stack().append(name)
        self.paths.append("/".join(self.stack()))
        return len(self.paths)

    def pop_annotation(self):
        self.stack().pop()


@contextlib.contextmanager
def cuspy():
    """As ``torch.profiler.profile`` publishes its observer."""
    publish = getattr(
        torch.autograd.profiler, f"_set_active_{'cuspy' if TORCH >= (2, 15) else 'cupti'}_profiler_observer"
    )
    publish(observer := Observer())
    with torch.profiler.profile():
        try:
            yield observer
        finally:
            publish(None)


def with_cuspy(test):
    return needs("torch>=2.14", "earlier releases have no Cuspy")(pytest.mark.modes("on")(test))


def two_ranges(x, make_range=R):
    with make_range("outer"), make_range("inner"):
        return x @ x


@with_cuspy
@pytest.mark.parametrize("backend", [None, "inductor"])
def test_cuspy_hears_a_range_as_it_does_a_record_function(backend):
    model, x = compiled(two_ranges, backend) if backend else two_ranges, torch.eye(2)
    model(x)
    with cuspy() as theirs:
        two_ranges(x, torch.profiler.record_function)
    with cuspy() as ours:
        model(x)
    found = [path for path in ours.paths if "##" not in path.rpartition("/")[2]]
    assert [path.rpartition("##/")[2] for path in found] == theirs.paths == ["outer", "outer/inner"]
    assert ours.stack() == []


@with_cuspy
def test_cuspys_stack_stays_true_whatever_the_order_of_closing():
    range_push("before")
    with cuspy() as observer, torch.profiler.record_function("theirs"):
        range_pop()
        span = range_start("span")
        with R("block"):
            range_push("pushed"), range_end(span)
            assert observer.stack() == ["theirs", "block", "pushed"]
        assert observer.stack() == ["theirs", "pushed"]
        range_pop()
        (elsewhere := R("closed elsewhere")).__enter__()
        closing = contextvars.copy_context().run
        (thread := threading.Thread(target=closing, args=(elsewhere.__exit__, None, None, None))).start()
        thread.join()
        with R("next"):
            assert observer.stack() == ["theirs", "next"]
        assert observer.stack() == ["theirs"]


# Proton's own `start` asks for a GPU. Its sessions, scopes and tree are the real ones.
PROTON = PROGRAMS / "under_proton.py"


def with_proton(test):
    if importlib.util.find_spec("triton") is None:
        return pytest.mark.skip(reason="needs Triton")(test)
    return needs("triton>=3.8", "an earlier Proton needs a GPU")(inner_ranges(pytest.mark.fresh(test)))


def run_with_proton(case, folder, **options):
    done = processes.run(PROTON, case, cwd=folder, on=True, **options)
    return json.loads(done.stdout), processes.warnings_in(done)


@with_proton
def test_proton_hears_eager_and_compiled_ranges_among_its_own_scopes(tmp_path):
    found, _ = run_with_proton("in a scope", tmp_path)
    assert found == ["theirs", "theirs/step", "theirs/step/compiled"]


@with_proton
def test_proton_hears_an_eager_backward_pass(tmp_path):
    assert run_with_proton("backward", tmp_path)[0] == ["forward", "forward (backward)"]


@with_proton
def test_a_range_across_protons_activation_warns_and_does_not_raise(tmp_path):
    found, (warning,) = run_with_proton("across the activation", tmp_path, warns=True)
    assert found == ["step", "step/compiled"] and "Proton" in warning


@with_proton
def test_a_range_that_proton_can_hear_through_nvtx_is_no_scope_too(tmp_path):
    assert run_with_proton("through NVTX", tmp_path)[0] == ["theirs"]
