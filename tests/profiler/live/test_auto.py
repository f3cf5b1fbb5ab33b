"""``run --auto`` on scripts that know nothing of us."""

import re

import pytest

from compat_nvtx import timing
from support import processes
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.fresh, inner_ranges]
GARBAGE = "garbage collection"
PLANTED = processes.TESTS / "scenarios" / "jobs" / "planted.py"


def run_auto(folder, *arguments, source=None, flag="--auto"):
    if source is not None:
        (folder / "job.py").write_text(source)
    done = processes.command(
        "run", flag, "--json", "t.json", *arguments, *["job.py"] * bool(source), cwd=folder
    )
    return done, {"/".join(row.path): row for row in timing.read_json(folder / "t.json")}


def top_rows(rows):
    return {path: row.count for path, row in rows.items() if "/" not in path and path != GARBAGE}


def first_of_the_largest(table):
    return re.search(r"^(?:Largest self times|Where one rank).*\n(.*)", table, re.M)[1]


@pytest.mark.models
@pytest.mark.parametrize(
    ("job", "found"),
    [
        ("trainer loader", "  data loading"),
        ("trainer layer checkpointed", "/act ! h.1"),
        ("lightning loader", "  data loading"),
        ("lightning layer compiled", "student/transformer/h.*/mlp/act ! h.1"),
        ("generate layer compiled", "gpt/gpt [1, 1]/transformer/h.*/mlp/act ! h.1"),
    ],
)
def test_what_is_planted_is_the_top_row(job, found, tmp_path):
    done, rows = run_auto(tmp_path, PLANTED, *job.split())
    assert first_of_the_largest(done.stderr).endswith(found) and rows["(outside ranges)"].count == 6
    assert ("(recompute)" in done.stderr) == ("checkpointed" in job)
    if "generate" in job:
        assert top_rows(rows) == {"gpt": 6, "(outside ranges)": 6}
        assert [rows[f"gpt/gpt [1, {length}]"].count for length in (5, 1)] == [1, 5]
    else:
        assert [top_rows(rows)[name] for name in ("backward", "optimizer")] == [6, 6]


@pytest.mark.models
def test_a_twelve_layer_step_fits_a_screen_and_has_the_bare_result(tmp_path):
    done, _ = run_auto(tmp_path, PLANTED, "trainer", "nothing")
    table = done.stderr[done.stderr.index("compat_nvtx timing") :].splitlines()[:-1]
    assert len(table) <= 60 and max(map(len, table)) <= 120 and table[-6].startswith("Largest self times")
    assert [line.split()[1] for line in table if line.split()[0] in ("attn", "mlp")] == ["72"] * 4
    bare = processes.run(PLANTED, "trainer", "nothing", cwd=tmp_path, on=False)
    assert done.stdout.splitlines()[-1] == bare.stdout.splitlines()[-1]


@pytest.mark.models
def test_a_slow_rank_is_the_top_row_and_the_one_that_waits_is_not_blamed(tmp_path):
    torchrun = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    ours = "--local-addr=127.0.0.1 -m compat_nvtx run --auto --json t.json"
    processes.run(
        *torchrun.split(),
        *ours.split(),
        PLANTED,
        "trainer",
        "rank",
        cwd=tmp_path,
        from_scratch=True,
        GLOO_SOCKET_IFNAME="lo",
    )
    table = processes.command("report", "t.rank0.json", "t.rank1.json", cwd=tmp_path).stdout
    assert first_of_the_largest(table).endswith("rank 1  model/transformer/h.1/mlp/act")
    assert "module" not in table
    assert not re.search(r"s +rank 0 +backward$", table, re.M)


TWO_MODELS = """
import time, torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
torch.manual_seed(0)
encoder, decoder = (nn.Sequential(checkpoint_wrapper(nn.Linear(2, 2))) for _ in range(2))
optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (encoder, decoder)]
loader = torch.utils.data.DataLoader(torch.ones(8, 2))
began = time.perf_counter()
for index, batch in enumerate(loader):
    time.sleep(0.1)
    decoder(encoder(batch)).sum().backward()
    if index % 2:
        for optimizer in optimizers:
            optimizer.step()
print(time.perf_counter() - began)
time.sleep(0.5)
"""


def test_two_models_and_two_optimizers_with_accumulation(tmp_path):
    done, rows = run_auto(tmp_path, source=TWO_MODELS)
    expected = {"data loading": 9, "encoder": 8, "decoder": 8, "backward": 8, "optimizer": 8}
    assert top_rows(rows) == expected | {"(outside ranges)": 4}
    assert {"encoder/0", "backward/decoder (backward)/0 (backward)"} <= set(rows) and "_wrapped" not in str(
        rows
    )
    # Both are read from one clock, at the same two places.
    total = sum(row.total_ms for path, row in rows.items() if "/" not in path)
    assert total == pytest.approx(float(done.stdout) * 1e3, rel=0.02)


def test_chosen_steps(tmp_path):
    _, rows = run_auto(tmp_path, "--steps", "1:3", source=TWO_MODELS)
    assert [top_rows(rows)[name] for name in ("encoder", "optimizer", "(outside ranges)")] == [4, 4, 2]
    done, rows = run_auto(tmp_path, "--steps", "10:12", source=TWO_MODELS)
    assert not rows and "step 10, but 4 steps ended. Each step of the optimizer ends one" in done.stderr


def test_plain_modules_keeps_two_models_apart_and_adds_no_row(tmp_path):
    _, rows = run_auto(tmp_path, source=TWO_MODELS, flag="--modules")
    assert {path.removesuffix(" (backward)") for path in top_rows(rows)} == {"Sequential", "Sequential #2"}


COMPILED = """
import torch
from torch._dynamo.utils import counters
torch.manual_seed(0)
net = torch.compile(torch.nn.Sequential(torch.nn.Linear(2, 2)), backend="aot_eager")
optimizer = torch.optim.SGD(net.parameters(), 0.1)
step = torch.compile(optimizer.step, backend="aot_eager")
for rows in range(1, 13):
    net(torch.ones(rows, 2)).sum().backward()
    step()
print(dict(counters["stats"]), sorted(counters["graph_break"].values()))
print([each.tolist() for each in net.parameters()])
"""


def test_the_graphs_are_the_bare_scripts_and_sizes_make_one_tree(tmp_path):
    done, rows = run_auto(tmp_path, source=COMPILED)
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout
    models = {path: count for path, count in top_rows(rows).items() if path.startswith("net")}
    assert models == {"net": 12} and rows["net/0"].count == 12
    assert rows["(outside ranges)"].count == rows["optimizer"].count == 12
    assert re.search(r"torch compiled for .* after the first step: [1-9]", done.stderr)


HIDDEN = """
import gc, io, time, torch
from compat_nvtx import range_pop, range_push
class Net(torch.nn.Linear):
    def forward(self, x):
        gc.collect()
        return super().forward(x)
def in_python():
    end = time.perf_counter() + 0.003
    while time.perf_counter() < end:
        pass
def waits():
    time.sleep(0.06)
gc.freeze()
gc.callbacks.append(lambda phase, about: time.sleep(0.05 * (phase == "start" and about["generation"] == 2)))
net, criterion, x = Net(2, 2), torch.nn.MSELoss(), torch.ones(3, 2)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(12):
    criterion(net(x), x).backward()
    torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
    for _ in range(10):
        in_python(), x @ x.T
    waits()
    range_push("optimizer"), optimizer.step(), range_pop()
    if step % 4 == 1:
        with torch.no_grad():
            net(x[:2])
        torch.save(net.state_dict(), io.BytesIO())
"""


def test_the_hidden_time_has_names(tmp_path):
    done, rows = run_auto(tmp_path, source=HIDDEN)
    each_step = dict.fromkeys(
        ("net", "criterion", "backward", "gradient clipping", "optimizer", "(outside ranges)"), 12
    )
    assert top_rows(rows) == each_step | {"net (eval)": 3, "torch.save": 3}
    assert rows[GARBAGE].total_ms > 15 * 50 > 3 * rows["net"].total_ms
    named = re.findall(r"^ *\d+%  (\w+) +job\.py:\d+$", done.stderr, re.M)
    assert sorted(named[:2]) == ["in_python", "waits"] and "torch compiled for" not in done.stderr


def test_the_collections_of_the_first_step_are_no_steady_ones(tmp_path):
    loop = "for step in range(20): first(x), [gc.collect(0) for _ in range(1 if step else 500)]"
    _, rows = run_auto(tmp_path, source=f"{LOOPS}import gc; gc.disable()\n{loop}\nfirst(x)")
    assert rows[GARBAGE].first_count == 500 and rows[GARBAGE].steady_ms == pytest.approx(
        rows[GARBAGE].mean_ms * 19 * 21 / 20
    )


SERVING = """
import torch
encoder = torch.nn.Linear(2, 2)
class Pipeline:
    def __init__(self):
        self.unet = torch.nn.Linear(2, 2)
    def denoise(self, x):
        return self.unet(x)
def predict(x, pipeline):
    return pipeline.denoise(encoder(x))
"""


@pytest.mark.parametrize("call", ["predict", "torch.compile(predict, backend='eager', fullgraph=True)"])
def test_a_module_has_one_name_eager_and_compiled(call, tmp_path):
    (tmp_path / "serving.py").write_text(SERVING)
    source = f"import torch\nfrom serving import Pipeline, predict\n{call}(torch.ones(2), Pipeline())"
    assert {*top_rows(run_auto(tmp_path, source=source)[1])} - {"(outside ranges)"} == {"encoder", "unet"}


def test_a_loader_in_compiled_code_breaks_as_in_the_bare_script(tmp_path):
    source = """
import torch
from torch._dynamo.utils import counters
net, loader = torch.nn.Linear(2, 2), torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2)
@torch.compile(backend="eager")
def epoch():
    for x in loader:
        net(x).sum().backward()
epoch()
print(dict(counters["stats"]), sorted(counters["graph_break"].values()))
"""
    done, _ = run_auto(tmp_path, source=source)
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout
    assert "set_eval_frame" not in done.stderr


LOOPS = """
import time, torch
from torch import nn
from torch.optim import SGD
first, second, x = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(2)
def train(model, optimizer):
    model(x).sum().backward()
    optimizer.step()
class Subclass(SGD):
    def step(self):
        super().step()
"""
BOTH = "a, b = SGD(first.parameters(), 0.1), SGD(second.parameters(), 0.1)\n"
SIX_STEPS = {
    "in turns": BOTH + "for _ in range(6): train(first, a), train(second, b)",
    "compiled, in turns": BOTH
    + "a.step, b.step = (torch.compile(each.step, backend='eager') for each in (a, b))\n"
    + "for _ in range(6): train(first, a), train(second, b)",
    "one is rarer": BOTH + "for _ in range(2): train(second, b), [train(first, a) for _ in range(3)]",
    "one after the other": BOTH + "for pair in [(first, a)] * 3 + [(second, b)] * 3: train(*pair)",
    "a new one each time": "for _ in range(6): train(first, SGD(first.parameters(), 0.1))",
    "a subclass": BOTH + "a = Subclass(first.parameters(), 0.1)\nfor _ in range(6): train(first, a)",
}


@pytest.mark.parametrize("loop", SIX_STEPS)
def test_steps_with_optimizers_that_come_and_go(loop, tmp_path):
    _, rows = run_auto(tmp_path, source=LOOPS + SIX_STEPS[loop])
    assert rows["(outside ranges)"].count == 6


@pytest.mark.parametrize(("window", "count"), [((), 6), (("--steps", "2:5"), 3)])
def test_a_step_that_is_compiled_whole(window, count, tmp_path):
    loop = "a, train = SGD(first.parameters(), 0.1), torch.compile(train, backend='eager')\n"
    _, rows = run_auto(tmp_path, *window, source=LOOPS + loop + "for _ in range(6): train(first, a)")
    assert rows["(outside ranges)"].count == rows["optimizer"].count == count


def test_the_wait_for_a_loader_to_end_is_part_of_the_last_step(tmp_path):
    slow_to_end = """
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from torch.ones(8, 2)
        time.sleep(0.5)
loader = torch.utils.data.DataLoader(Stream())
began ="""
    done, rows = run_auto(tmp_path, source=TWO_MODELS.replace("\nbegan =", slow_to_end))
    total = sum(row.total_ms for path, row in rows.items() if "/" not in path)
    assert rows["(outside ranges)"].count == 4 and total == pytest.approx(float(done.stdout) * 1e3, rel=0.02)


def test_layers_that_a_method_of_their_model_calls(tmp_path):
    source = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))
    def predict(self):
        return [layer(x) for layer in self.layers]
Model().predict()
"""
    _, rows = run_auto(tmp_path, source=LOOPS + source)
    assert set(rows) == {"layers.0", "layers.1", "(outside ranges)"}


SHARDED = """
import torch
from torch.distributed.fsdp import fully_shard
torch.distributed.init_process_group("gloo", "file://" + __file__ + ".store", rank=0, world_size=1)
mesh = torch.distributed.init_device_mesh("cpu", (1,))
for _ in range(2):
    fully_shard(torch.nn.Linear(2, 2), mesh=mesh)(torch.ones(2))
    torch.distributed.all_reduce(torch.ones(1))
    torch.distributed.all_reduce(torch.ones(1), async_op=True).wait()
"""


@needs("torch>=2.8", "this torch has no FSDP2 for the CPU")
def test_collectives_have_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "job.py").write_text(SHARDED)
    processes.command("run", "--auto", "--json", "t.json", "job.py", cwd=tmp_path)
    rows = {row.path: row.count for row in timing.read_json(tmp_path / "t.rank0.json")}
    assert rows["collective: all_reduce",] == 4 and ("Linear",) in rows


FUNCTIONAL = """
import torch
import torch.distributed._functional_collectives as functional
from torch._dynamo.utils import counters
torch.distributed.init_process_group("gloo", "file://" + __file__ + ".store", rank=0, world_size=1)
group, x = torch.distributed.group.WORLD, torch.ones(2)
for _ in range(2):
    reduced, gathered = functional.all_reduce(x, "sum", group), functional.all_gather_tensor(x, 0, group)
    assert (reduced.view(1, 2) + gathered).tolist() == [[2, 2]]
    with torch.device("cpu"):  # a function mode, which calls each op a second time
        functional.broadcast(x, 0, group).wait()
step = torch.compile(lambda x: functional.all_reduce(x * 2, "sum", group) + 1, backend="aot_eager")
print(step(x), dict(counters["stats"]), sorted(counters["graph_break"].values()))
torch.distributed.destroy_process_group()
"""
SCRIPTED = """
def reduce(x):
    return torch.ops._c10d_functional.wait_tensor(x)
print(torch.jit.script(reduce)(x) if hasattr(torch.jit, "script") else None)
"""


def test_functional_collectives_have_rows_and_compile_as_in_the_bare_script(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "job.py").write_text(FUNCTIONAL + SCRIPTED)
    done = processes.command("run", "--auto", "--json", "t.json", "job.py", cwd=tmp_path)
    rows = {row.path: row.count for row in timing.read_json(tmp_path / "t.rank0.json")}
    assert rows == {(f"collective: {name}",): 2 for name in ("all_reduce", "all_gather", "broadcast")}
    (tmp_path / "job.py.store").unlink(missing_ok=True)
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout
