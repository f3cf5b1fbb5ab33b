"""Turn each switch of torch's compilers, and run generated programs under it.

A program has its twin's graphs. It shows its eager run's ranges, or there is a warning. The suite tries a few
switches; ``SWITCHES=all`` tries every one that the installed torch has.
"""

import os
import re

import pytest
import torch
import torch._functorch.config
import torch._inductor.config
from hypothesis import Phase, example, given
from torch.testing import assert_close

import compat_nvtx
from compat_nvtx.util import diagnostics
from support import twins
from support.counted import compiled, counts_of
from support.observe import assert_same, observe
from support.programs import HEAD_WITH_LAYERS, LAYERS, WORK, bodies, examples, source_of
from support.versions import needs

pytestmark = [pytest.mark.modes("timed"), needs("torch>=2.13", "the sweep is for the newest releases")]

CONFIGS = {
    "dynamo": torch._dynamo.config,
    "functorch": torch._functorch.config,
    "inductor": torch._inductor.config,
}
# These only report, measure, store, start processes, run a graph again or turn the compiler off.
IRRELEVANT = re.compile(
    r"\.|TYPE_CHECKING|TESTING|testing|^disable$|verbose|debug$|^log_|profile(r$|_)|cprofile|benchmark|remote"
    r"|subproc|repro_|replay_record|save_args|visualize|caching_precompile|error_on_recompile|verify_correctness"
)
NUMBERS = [("functorch", "activation_memory_budget", 0.0), ("functorch", "activation_memory_budget", 0.5)]
IN_THE_SUITE = ("nested_graph_breaks", "use_graph_deduplication", "compiled_autograd", "selective_decompose")
WITH_REGIONS = "\n".join([f'with R("a"):\n    {LAYERS[1]}', LAYERS[0], *WORK])
WITH_BREAKS = "\n".join([*WORK, f'with R("a"):\n    {LAYERS[2]}', *WORK, *WORK])


def switches():
    found = [
        (part, name, not value)
        for part, config in CONFIGS.items()
        for name, value in config.get_config_copy().items()
        if type(value) is bool and not IRRELEVANT.search(name)
    ]
    return (
        found + NUMBERS
        if os.environ.get("SWITCHES") == "all"
        else [each for each in found if each[1] in IN_THE_SUITE and each[0] != "inductor"]
    )


def training(model):
    def step(*args):
        with compat_nvtx.NVTXRangeDecorator("forward"):
            loss = model(*args).sum()
        loss.backward()

    return step


def gradient(step, program):
    _, calls = program.build()
    step(*calls[0])
    return calls[0][0].grad


def comparable(counts):
    """Work that is no matmul can be removed or fused."""
    return {path: count for path, count in counts.items() if not re.search("no-op|mixed", path)}


def check(body, backend):
    """Returns whether torch could run the twin, and got its gradient right."""
    source = source_of(body, HEAD_WITH_LAYERS)
    program, twin = twins.annotated(source, compat_nvtx.NVTXRangeDecorator), twins.twin(source)
    model, calls = program.build()
    try:
        expected = observe(twin.build, backend)
        assert_close(
            *(
                gradient(step, twin)
                for step in (training(twin.model), compiled(training(twin.model), backend))
            )
        )
    except Exception:
        return False
    assert_same(observe(program.build, backend), expected)
    found = comparable(counts_of(compiled(training(model), backend), *calls))
    eager = comparable(counts_of(training(model), *calls))
    assert found.keys() <= eager.keys() if diagnostics._warned else found == eager
    return True


@pytest.mark.parametrize(("part", "name", "value"), switches())
def test_a_switch(part, name, value, warned):
    ran, warnings = [], []

    @examples(1, phases=[Phase.explicit, Phase.generate])
    @example(WITH_REGIONS)
    @example(WITH_BREAKS)
    @given(bodies(breaks=True, depth=2, work=WORK + LAYERS))
    def run(body):
        ran.append(check(body, "inductor" if part == "inductor" else "aot_eager"))
        warnings.extend(warned())

    with CONFIGS[part].patch({name: value}):
        run()
    if not any(ran):
        pytest.skip("torch cannot run the twins with this switch")
    if warnings:
        pytest.xfail(warnings[0])
