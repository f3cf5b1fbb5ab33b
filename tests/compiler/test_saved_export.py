"""Ranges survive ``torch.export.save`` and ``load``, and a file's tags are only data."""

import io
import json

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.compiler.plan import tags
from support import processes
from support.counted import counts_of
from support.versions import inner_ranges

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
X = torch.eye(2)


class Net(torch.nn.Module):
    def forward(self, x):
        with R("block", color="red", payload=3):
            for _ in range(2):
                with R("scores {é} \"'"):
                    x = x @ x
        with R("branch"):
            return torch.cond(x.sum() > 0, R("taken")(lambda x: x @ x), lambda x: x + 1, (x,))


def saved(program):
    torch.export.save(program, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("strict", [False, True])
def test_a_loaded_program_has_the_ranges_of_the_exported_one(strict):
    program = torch.export.export(Net(), (X,), strict=strict)
    expected = counts_of(program.module())
    assert expected["block/scores {é} \"'"] == 2
    loaded = torch.export.load(saved(program))
    assert counts_of(loaded.module()) == expected
    assert counts_of(torch.export.load(saved(loaded)).module()) == expected


def test_the_file_loads_without_us(tmp_path):
    torch.export.save(torch.export.export(Net(), (X,)), tmp_path / "net.pt2")
    code = "import sys, torch; print(torch.export.load('net.pt2').module()(torch.eye(2)).sum().item())"
    done = processes.run("-c", f"{code}; print('compat_nvtx' in sys.modules)", cwd=tmp_path)
    assert done.stdout == "2.0\nFalse\n"


def scope(**changes):
    fields = tags.Scope(5, None, ["foreign", None, None, None, None, None])._asdict() | changes
    return json.dumps([list(fields.values())])


@pytest.mark.may_warn("has them damaged")
@pytest.mark.parametrize(
    "damaged",
    [
        *("", "{", "null", "[1]", '{"a": 1}', "[" * 5000, "[[1, 2]]"),
        *(scope(instance="__import__('os').abort()"), scope(label=None), scope(label=[{"a": 1}])),
        *(
            scope(slot=99),
            scope(instance=-(10**30)),
            scope(parameter_of=7),
            scope(label=["x", [[]], {}, 1.5, "y"]),
        ),
    ],
    ids=range(14),
)
def test_a_damaged_tag_loses_its_range_and_nothing_else(damaged):
    class Two(torch.nn.Module):
        def forward(self, x):
            with R("first"):
                x = x @ x
            with R("second"):
                return x @ x

    program = torch.export.export(Two(), (X,))
    next(node for node in program.graph.nodes if node.op == "call_function").meta[tags.KEY] = damaged
    module = torch.export.load(saved(program)).module()
    counts = counts_of(module)
    assert counts["second"] == 1 and "first" not in counts and torch.equal(module(2 * X), 16 * X)
