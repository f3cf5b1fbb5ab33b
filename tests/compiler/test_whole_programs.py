"""Random programs: the twin is the judge of what compiles, and the eager run of what is shown.

``PROGRAMS=3000 python -m pytest tests/compiler/test_whole_programs.py`` tries that many in each test.
"""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import compat_nvtx
from support import twins
from support.counted import counts_of, take_counts
from support.programs import bodies, check_graphs, examples, source_of, without_no_ops
from support.versions import inner_ranges


def check_counts(source, backend):
    model, calls = twins.annotated(source, compat_nvtx.NVTXRangeDecorator).build()
    eager = without_no_ops(counts_of(model, *calls))
    torch.compiler.reset()
    function = torch.compile(model, backend=backend)
    losses = [function(*args).sum() for args in calls]
    assert without_no_ops(take_counts()) == eager
    if backend != "eager":
        for loss in losses:
            loss.backward()
        found = {
            path: count
            for path, count in take_counts().items()
            if "no-op" not in path and "mixed" not in path
        }
        assert all(name.endswith(" (backward)") for path in found for name in path.split("/"))
        backward = {path.replace(" (backward)", ""): count for path, count in found.items()}
        assert backward == eager


@pytest.mark.modes("on", "off")
@examples(20)
@given(st.booleans().flatmap(bodies))
def test_the_twins_graphs(body):
    check_graphs(source_of(body))


@inner_ranges
@pytest.mark.modes("timed")
@examples(25)
@given(bodies(breaks=True))
def test_the_eager_runs_counts_across_breaks(body):
    check_counts(source_of(body), "eager")


@inner_ranges
@pytest.mark.modes("timed")
@examples(10)
@given(st.data(), st.booleans(), st.sampled_from(["aot_eager", "inductor"]))
def test_the_eager_runs_counts_in_both_directions(data, breaks, backend):
    check_counts(source_of(data.draw(bodies(breaks))), backend)
