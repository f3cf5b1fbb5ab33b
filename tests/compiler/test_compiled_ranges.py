"""What Nsight Systems records from inside compiled code."""

import re

import pytest
from scenarios.compiled import TRICKY

from compat_nvtx.environment import TORCH
from support import emitted, processes
from support.events import marks, paths
from support.program_files import programs_beside
from support.versions import inner_ranges

pytestmark = [
    pytest.mark.emits,
    pytest.mark.fresh,
    inner_ranges,
]
PROGRAMS = programs_beside(__file__)


@pytest.fixture(scope="module")
def recorded():
    return emitted.record_scenarios("compiled.py")


def check_nesting(events):
    block = ["block", f"block/{TRICKY}", "block/helper", "block/helper/in helper"]
    inside = ["before", *block, *block, "pushed", "after"]
    assert paths(events) == ["root", *(f"root/{path}" for path in inside)] * 3


def test_names_nesting_and_counts(recorded):
    check_nesting(recorded["nesting"])


def test_style_carries_over(recorded):
    styled = next(event for event in recorded["nesting"] if event.name == TRICKY)
    assert (styled.color & 0xFFFFFF, styled.domain, styled.category, styled.payload) == (
        0xFF0000,
        "mine",
        "compute",
        3,
    )


def test_each_matmul_runs_in_its_own_range(recorded):
    assert marks(recorded["matmuls"]) == ["light/mm"] + ["heavy/mm"] * 10


def test_fused_kernels_are_shown_truthfully(recorded):
    assert [path for path in paths(recorded["fusion"]) if not path.endswith("boundary")] == [
        "block",
        "block/matmul",  # with the bias that it absorbed
        "block/mixed: sin + cos",
        "block/exp",  # a view is no work
        "mixed: (no range) + block/tanh",
    ]


def test_backward(recorded):
    forward = ["block", "block/first", "block/second"]
    backward = ["block (backward)", *(f"block (backward)/{name} (backward)" for name in ("second", "first"))]
    assert paths(recorded["backward"]) == (forward + backward) * 2


def check_changing_names(events):
    names = paths(events)
    assert [name for name in names if name.startswith("step")] == [
        *("step 1", "step 2", "step 1 (backward)", "step 2 (backward)")
    ]
    assert {name for name in names if name.startswith("size")} == {
        f"size {size}{suffix}" for size in (5, 6) for suffix in ("", " (backward)")
    }


def test_changing_names_are_never_wrong(recorded):
    check_changing_names(recorded["changing_names"])


def check_graph_break(events):
    assert marks(events) == [
        *(
            "step 2/first",
            "step 2/inner/second",
            "step 2/inner/third",
            "pushed/fourth",
            "pushed/fifth",
            "outside",
        )
    ]


def test_across_graph_breaks(recorded):
    check_graph_break(recorded["graph_break"])


def test_a_raising_kernel_closes_its_ranges(recorded):
    assert marks(recorded["raising_kernel"]) == ["outer/inner/raises", "after"]


def test_a_generator_does_not_adopt_its_consumer(recorded):
    assert marks(recorded["generator"]) == ["kept/generator/produced", "kept/consumed"]


def test_cond(recorded):
    assert paths(recorded["cond"]) == ["outer", "outer/taken", "after"]


def test_checkpointing(recorded):
    found = paths(recorded["checkpointed"])
    assert found[:4] == ["outer", "outer/inner", "outer (backward)", "outer (backward)/inner (recompute)"]
    assert "outer (backward)/inner (backward)" in found


def test_an_autograd_function(recorded):
    found = paths(recorded["autograd_function"])
    expected = ["outer", "outer/cube", "outer (backward)", "outer (backward)/by hand (backward)"]
    # Older releases give all that the function does the metadata of its call.
    assert found == (expected if TORCH >= (2, 11) else expected[::2])


def test_modules_annotated_after_compiling_then_removed(recorded):
    assert paths(recorded["modules_whole"]) == ["0", "0/0.linear", "1", "1/1.linear"]
    assert recorded["modules_before"] == recorded["modules_removed"] == []


def test_blocks_that_share_one_compilation_keep_their_names(recorded):
    assert paths(recorded["modules_one_by_one"]) == [
        *("0", "0/0.linear", "1", "2", "2/2.linear", "2 (backward)", "2 (backward)/2.linear (backward)"),
        *("1 (backward)", "0 (backward)", "0 (backward)/0.linear (backward)"),
    ]


def test_ddp(recorded):
    assert paths(recorded["ddp"]) == ["0", "1", "2", "2 (backward)", "1 (backward)", "0 (backward)"]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_backends_that_run_the_graph_themselves(backend):
    names = ["nesting", "graph_break", "raising_kernel", "changing_names"]
    found = emitted.record_scenarios("compiled.py", *names, BACKEND=backend)
    check_nesting(found["nesting"])
    check_graph_break(found["graph_break"])
    assert marks(found["raising_kernel"]) == ["outer/inner/raises", "after"]
    if backend == "aot_eager":
        check_changing_names(found["changing_names"])


CACHED = PROGRAMS / "warm_caches.py"


def test_warm_caches_are_used_and_never_lie(tmp_path):
    def names(on, hits, *names):
        return paths(emitted.record(CACHED, hits, *names, on=on, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)))

    assert names(False, 0, "a") == []
    assert names(True, 1, "a", "b", "a") == ["a", "b", "a"]
    assert names(False, 1, "a") == []


def test_the_example_shows_ranges_from_inside_the_model():
    found = paths(emitted.record(processes.ROOT / "examples" / "transformer.py"))
    assert len([path for path in found if re.fullmatch("step/block/(attention|mlp)", path)]) >= 80


@pytest.mark.fresh
def test_the_example_needs_no_switch(monkeypatch):
    monkeypatch.delenv("ENABLE_NVTX_DECORATOR")
    shown = processes.run(processes.ROOT / "examples" / "transformer.py").stdout
    assert "same graphs" in shown and re.search(r"^    attention +40 ", shown, re.M)
