"""Which calls ``run --costs`` measures, and what it and ``report`` then say."""

import csv
import json
import re
import textwrap

import pytest

from compat_nvtx import timing
from support import processes
from support.versions import inner_ranges

pytestmark = [pytest.mark.fresh, pytest.mark.modes("on")]
START = "import torch\nfrom compat_nvtx import NVTXRangeDecorator as R, timing\nx = torch.ones(8, 8)\n"
PRODUCT = 2 * 8**3


@pytest.fixture
def run(tmp_path):
    def rows_and_table(source, *options):
        (tmp_path / "job.py").write_text(START + textwrap.dedent(source))
        done = processes.command("run", "--costs", "--json", "t.json", *options, "job.py", cwd=tmp_path)
        return {"/".join(row.path): row for row in timing.read_json(tmp_path / "t.json")}, done.stderr

    return rows_and_table


def summary(rows):
    """The FLOPs in products, whether they are of a steady call, and how many calls are in the averages."""
    return {
        path: row.measured and (row.flops / PRODUCT, row.measured.is_steady, row.count - row.first_count)
        for path, row in rows.items()
        if "garbage" not in path
    }


def test_one_steady_step_is_measured(run, tmp_path):
    source = """
    layer = torch.nn.Linear(8, 8)
    optimizer = torch.optim.Adam(layer.parameters())
    for _ in range(10):
        (layer(x) @ x).sum().backward()
        optimizer.step(), optimizer.zero_grad()
    """
    rows, table = run(source, "--auto", "--csv", "t.csv", "--peak", "bytes=1e9")
    assert summary(rows) == {
        "layer": (1, True, 8),
        "backward": (2, True, 8),
        "backward/layer (backward)": (1, True, 8),
        "optimizer": (0, True, 8),
        "(outside ranges)": (1, True, 8),
    }
    assert rows["optimizer"].kept_bytes == 0  # in the first step, it makes its state
    assert "as given: 1 GB/s" in table and "measured on this CPU with 1 thread:" in table
    first = next(csv.DictReader((tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert (first["flops"], first["kept_bytes"]) == (str(PRODUCT), "256") and "kernels" not in first


def test_each_kind_of_call_is_measured(run):
    source = """
    layer = torch.nn.Linear(8, 8).eval()
    for length in [8, *[1] * 9]:
        layer(torch.ones(1, length, 8))
    """
    rows, table = run(source, "--auto")
    assert "on cpu, in layer/layer [1, 8, 8]" in table
    found = summary(rows)
    assert (found["layer/layer [1, 8, 8]"], found["layer/layer [1, 1, 8]"]) == (
        (1, False, 0),
        (1 / 8, True, 7),
    )


def test_with_no_steps_each_outermost_range_has_a_steady_call(run):
    source = """
    x.requires_grad_()
    R("once")(torch.mm)(x, x)
    for turn in range(10):
        y = R("first")(torch.mm)(x, x)
        y = R("second")(lambda: y @ x @ x if turn else y + 0)()
        y.sum().backward()
    """
    assert summary(run(source)[0]) == {
        "once": (1, False, 0),
        "first": (1, True, 8),
        "second": (2, True, 8),
        "second (backward)": (4, True, 8),
        "first (backward)": (2, True, 8),
    }


def test_backward_is_reached_though_a_range_repeats_before_it(run):
    source = """
    x.requires_grad_()
    for _ in range(6):
        y = x
        for _ in range(5):
            y = R("layer")(torch.mm)(y, x)
        y.sum().backward()
    """
    assert {path: row.flops / PRODUCT for path, row in run(source)[0].items()} == {
        "layer": 1,
        "layer (backward)": 2,
    }


def test_a_range_around_the_whole_job_leaves_steady_times(run):
    source = """
    with R("job"):
        for _ in range(10_000):
            with R("turn"):
                x @ x
    """
    found = summary(run(source)[0])
    assert found["job"] is None and found["job/turn"][:2] == (1, True) and found["job/turn"][2] > 5000


@inner_ranges
def test_ranges_that_are_all_inside_compiled_code(run):
    source = """
    @torch.compile(backend="aot_eager")
    def f(x):
        with R("whole"):
            x = x @ x
            torch._dynamo.graph_break()
            return x @ x
    for _ in range(10):
        f(x)
    """
    ((products, is_steady, averaged),) = summary(run(source)[0]).values()
    assert (products, is_steady) == (2, True) and averaged >= 6


def test_a_loaders_workers_do_not_record(run):
    source = """
    class Data(list):
        def __getitem__(self, index):
            return torch.autograd._profiler_enabled()
    for batch in torch.utils.data.DataLoader(Data(range(8)), num_workers=1, multiprocessing_context="fork"):
        assert not batch.item()
        R("work")(torch.mm)(x, x)
    """
    assert summary(run(source, "--auto")[0])["work"][:2] == (1, True)


def test_a_server_thread_is_measured(run):
    source = """
    import threading
    for _ in range(5):
        thread = threading.Thread(target=R("request")(torch.mm), args=(x, x))
        thread.start(), thread.join()
    """
    assert summary(run(source)[0]) == {"request": (1, True, 3)}


def test_of_several_threads_one_measures_at_a_time(run):
    source = """
    import concurrent.futures
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: R("request {}", turn % 4)(torch.mm)(x, x), range(400)))
    """
    assert {row.flops for row in run(source)[0].values()} - {None} == {PRODUCT}


def test_under_the_users_profiler_it_says_so(run):
    source = """
    with torch.profiler.profile() as profile:
        for _ in range(5):
            R("work")(torch.mm)(x, x)
    assert sum(event.name == "aten::mm" for event in profile.events()) == 5
    """
    rows, table = run(source)
    assert rows["work"].flops is None and "another profiler" in table


def test_costs_are_not_imported_until_they_are_asked_for():
    code = f"{START}import sys\nR('a')(torch.compile(torch.sin, backend='eager'))(x), timing.print_report()\n"
    code += "print([name for name in sys.modules if 'costing' in name or name.endswith('op_costs')])"
    assert processes.python(code, COMPAT_NVTX_TIMING="1").stdout == "[]\n"


def test_report_lists_kernels_from_the_file_alone(run, tmp_path):
    source = """
    for _ in range(4):
        with R("a\\x1b[2J"), R("inner"):
            x @ x  # \x1b[2J
    """
    run(source)
    (tmp_path / "job.py").unlink()
    shown = processes.command("report", "t.json", "--range", "a*", cwd=tmp_path).stdout
    assert re.search(r"inner\n.*\n.* 1 +1.02 k +768 +aten::mm +float32\[8, 8\].*\n +job.py:7 +x @ x", shown)
    assert "\x1b" not in shown
    assert (
        "matches no row"
        in processes.command("report", "t.json", "--range", "b", cwd=tmp_path, status=2).stderr
    )
    record = json.loads((tmp_path / "t.json").read_text())
    (tmp_path / "t.json").write_text(json.dumps(record | {"costs": None}))
    assert (
        "has no costs"
        in processes.command("report", "t.json", "--range", "a*", cwd=tmp_path, status=2).stderr
    )


PLANTED = """
import transformers
config = transformers.GPT2Config(n_layer=2, n_embd=256, n_head=2, vocab_size=500, use_cache=False)
model = transformers.GPT2LMHeadModel(config).eval()
mlp, head, wide = model.transformer.h[1].mlp, model.lm_head, torch.ones(1, 256)
def plant(x, forward={owner}.forward):
    {plant}
    return forward(x)
{owner}.forward = plant
for _ in range(8):
    with torch.no_grad():
        model(torch.ones(2, 128, dtype=torch.long))
"""


@pytest.mark.models
@pytest.mark.parametrize(
    ("owner", "plant", "listed"),
    [
        ("mlp", "x.double() @ wide.double().T.expand(256, 16384)", "compute +model/transformer/h.\\*/mlp"),
        ("mlp", "x = x.expand(400, -1, -1, -1).clone()[0]", "memory +model/transformer/h.\\*/mlp"),
        (
            "mlp",
            "for _ in range(3000): wide.neg().abs()",
            "overhead +model/transformer/h.\\*/mlp",
        ),
        ("head", "logits = x @ wide.T.expand(256, 100_000)", None),
    ],
    ids=["float64", "copy", "tiny ops", "logits"],
)
def test_a_planted_waste_comes_first_with_its_line(owner, plant, listed, run):
    # They are given, since a busy machine would measure others.
    peaks = "--peak=bytes=1e11", "--peak=float32=1e12", "--peak=float64=1e12"
    table = run(PLANTED.format(owner=owner, plant=plant), "--auto", *peaks)[1]
    title = "Most time to gain" if listed else "At that moment"
    entry, line = table.partition(title)[2].splitlines()[1:3]
    assert re.search(listed or "model/lm_head", entry) and line.strip() == f"job.py:10  {plant}"
