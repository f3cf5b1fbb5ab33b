"""What ``run`` says of a whole job: its memory, its shapes, its compilations and its end."""

import functools
import os
import signal
import subprocess
import sys
import time

import pytest

from compat_nvtx.profiler.launcher import process_results as results
from compat_nvtx.profiler.record import storing
from support import processes
from support.auto_jobs import COSTS, MIB, on_linux, row_of, run_in
from support.versions import needs

pytestmark = pytest.mark.modes("on")


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_in, tmp_path)


LEAK = """
model = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1))
x, total = torch.ones(256, 64), 0
for _ in range(50):
    total = total + model(x).sum(){detach}
"""


@on_linux
def test_growth_has_an_address_and_a_flat_job_has_none(run):
    record, report = run(LEAK.format(detach=""), *COSTS)
    assert "Memory grows by 1 MiB a step, allocated in model/1 at job.py:5" in report
    assert record.costs.memory.peak.size == pytest.approx(51 * MIB, rel=0.1)
    record, report = run(LEAK.format(detach=".item()"), *COSTS)
    assert "grows" not in report and (record.costs.memory.margin, record.costs.memory.growth) == (0, None)


@on_linux
def test_a_leak_is_told_from_the_next_batch_of_its_size(run):
    source = """
    model, kept = torch.nn.Linear(256, 256), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    def step():
        x = torch.ones(512, 256)
        y = model(x)
        y.sum().backward()
        optimizer.step()
        kept.append(y.detach())
    for _ in range(30):
        step()
    """
    assert "grows by 512 KiB a step, allocated in model at job.py:6" in run(source, *COSTS)[1]


@on_linux
def test_the_peak_is_that_of_an_evaluation_that_keeps_its_results(run):
    source = """
    model = torch.nn.Linear(4, 4096)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(6):
        model(torch.ones(256, 4)).sum().backward()
        optimizer.step()
    with torch.no_grad():
        kept = [model(torch.ones(256, 4)) for _ in range(40)]
    del kept
    """
    memory = run(source, *COSTS)[0].costs.memory
    assert memory.peak.size == pytest.approx(160 * MIB, rel=0.05) and memory.during == "evaluation"
    assert (memory.holders[0].path, memory.holders[0].line) == (("model (eval)",), "job.py:8")


def test_costs_are_of_the_mean_size_and_the_peak_of_the_largest(run):
    lengths = (256, 240, 8, 264, 256, 248, 1024, 256, 232, 256)
    source = f"""
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.Adam(model.parameters())

    def loss_of(x):
        unused = torch.ones(1 << 20)
        return model(x).sum()

    for length in {lengths}:
        loss = loss_of(torch.ones(2, length, 64))
        torch.ones(1 << 20), loss.backward()
        optimizer.step()
    """
    record, report = run(source, *COSTS)
    forward = 2 * 2 * sum(lengths) / 10 * 64 * 64
    assert row_of(record, "model").flops == pytest.approx(forward, abs=2)
    assert record.costs.step.flops == pytest.approx(2 * forward, abs=4) and record.costs.step.is_estimate
    memory = record.costs.memory
    assert memory.step == 6 and 5 * MIB < memory.peak.size < 5.2 * MIB
    assert {part.name for part in memory.older} == {"weights", "gradients", "optimizer state"}
    assert "varies from [2, 8, 64] to [2, 1024, 64]" in report


def test_mfu_leaves_out_what_is_computed_again(run):
    source = """
    class Model(torch.nn.Linear):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(lambda x: self.inner(x).tanh(), x, use_reentrant=False)
    import torch.utils.checkpoint
    model = Model(1, 1)
    model.inner = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(6):
        model(torch.ones(32, 64, requires_grad=True)).sum().backward()
        optimizer.step()
    """
    record, report = run(source, *COSTS)
    work, product = record.costs.step, 2 * 32 * 64 * 64
    assert (work.flops, work.recomputed_flops) == (3 * product, product)
    assert work.mfu == pytest.approx(3 * product / 1e11 / (record.whole_step.mean_ms / 1e3))
    assert "786 k FLOPs: an MFU of" in report[report.index("compat_nvtx timing") :].splitlines()[1]


DIES = """
class Layer(torch.nn.Linear):
    def forward(self, x):
        if step == 4:
            held = torch.ones(8 << 20)
            time.sleep(0.3)
            {end}
        return super().forward(x)
model = torch.nn.Sequential(Layer(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(9):
    model(torch.ones(1, 4)).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("end", "status", "words"),
    [
        ("raise ValueError('hunter2')", 1, "died of ValueError"),
        ("torch.empty(1 << 60, dtype=torch.uint8)", 1, "ran out of memory (RuntimeError)"),
        ("time.sleep(3); os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM, "was killed by SIGTERM"),
        ("time.sleep(3); os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "was killed by SIGKILL"),
        ("time.sleep(3); os._exit(0)", 0, "was killed, or called os._exit"),
    ],
)
def test_the_report_opens_with_the_ending(run, tmp_path, end, status, words):
    record, report = run(DIES.format(end=end), status=status)
    first, line = report[report.index("compat_nvtx timing") :].splitlines()[1:3]
    assert words in first and "in step 4, in model/0, which had been open for" in first and "job.py:7" in line
    assert record.ending.open[-1].seconds > 0.3 and row_of(record, "model", "0").mean_ms < 50
    assert "hunter2" not in (tmp_path / "t.json").read_text()
    assert ("It held 32 MiB" in report) == ("memory" in words)


def test_an_exception_that_is_caught_is_no_ending(run):
    source = DIES.format(end="raise ValueError").replace("for step", "import contextlib\nfor step")
    record, _ = run(source.replace("    model(", "    with contextlib.suppress(ValueError): model("))
    assert record.ending is None and row_of(record, "model", "0").first_count == 1


def test_an_exception_that_was_caught_lends_the_fatal_one_no_range(run):
    source = """
    from compat_nvtx import NVTXRangeDecorator
    def fail():
        raise ValueError
    try:
        with NVTXRangeDecorator("harmless"):
            fail()
    except ValueError:
        pass
    fail()
    """
    ending = run(source, status=1)[0].ending
    assert (ending.name, ending.open) == ("ValueError", ())


def test_a_graph_break_shows_no_line_that_was_edited_meanwhile(run):
    source = """
    model = torch.nn.Linear(4, 4)
    @torch.compile(backend="eager")
    def step(x):
        print(end="")
        return x.cos()
    with open(__file__, "w") as file:
        file.write("never_ran = 1\\n" * 20)
    step(model(torch.ones(1, 4)))
    """
    (event,) = run(source)[0].compiler_events
    assert (event.source.line, event.source.text) == ("job.py:5", "")


def test_the_file_is_there_when_a_scheduler_kills_the_launcher_too(tmp_path):
    (tmp_path / "job.py").write_text("import time, torch\n" + DIES.format(end="time.sleep(600)"))
    command = [sys.executable, "-m", "compat_nvtx", "run", "--auto", "--json", "t.json", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=processes.environment(), start_new_session=True) as job:
        deadline = time.monotonic() + 90
        while not (tmp_path / "t.json").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        os.killpg(job.pid, signal.SIGKILL)
    record = storing.load(tmp_path / "t.json")
    assert record.ending.cause == "running" and row_of(record, "model").count > 0


def test_the_compilers_guards_breaks_and_fallbacks_have_their_lines(run, tmp_path):
    source = """
    class Model(torch.nn.Linear):
        def forward(self, x, token, count):
            y = super().forward(x) * count * len(token)
            print(end="")
            return y.cos()
    model = torch.compile(Model(4, 4), backend="eager", dynamic=False)
    for token, count in [("hunter2", 2), ("hunter2", 2), ("hunter2", 3), ("hunter22", 3)]:
        model(torch.ones(1, 4), token, count)
    """
    events = run(source)[0].compiler_events
    assert [(each.kind, each.step, each.source.line) for each in events] == [
        ("graph break", 0, "job.py:5"),
        ("compilation", 2, "job.py:3"),
        ("compilation", 3, "job.py:3"),
    ]
    assert "count == 2" in events[1].cause and events[1].seconds > 0
    assert "hunter" not in (tmp_path / "t.json").read_text()


def test_a_method_marks_steps_as_a_call_does(run):
    source = """
    class Net(torch.nn.Module):
        def encode(self, x):
            for _ in range(4):
                x = self.block(x)
    model = Net()
    model.block = torch.nn.Linear(8, 8)
    for _ in range(10):
        model.encode(torch.ones(2, 8))
    """
    assert run(source)[0].step_count == 10


@needs("torch>=2.6", "it had only one function for clipping")
def test_measuring_is_in_no_row_and_an_evaluation_erases_none(run):
    source = """
    class Net(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0 if self.training else 0.2)
            return super().forward(x)
    model = Net(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(10):
        time.sleep(0.1)
        model.train()(torch.ones(2, 4)).sum().backward()
        torch.nn.utils.get_total_norm(list(model.parameters()))
        optimizer.step()
        for _ in range(8 if step == 6 else 0):
            model.eval()(torch.ones(2, 4))
    """
    record, _ = run(source, *COSTS)
    outside = row_of(record, "(outside ranges)")
    assert outside.mean_ms > 70 and outside.total_ms < 1400
    assert row_of(record, "gradient clipping").count == 10


def test_the_search_of_a_large_heap_for_other_profilers_is_in_no_row(run):
    source = """
    import gc
    search, searches = gc.get_referrers, []
    def slow_search(*objects):
        searches.append(time.sleep(1))
        return search(*objects)
    gc.get_referrers = slow_search
    torch.nn.Linear(4, 4)(torch.ones(4))
    assert searches
    """
    assert run(source, *COSTS)[0].whole_step.total_ms < 1000


def test_the_input_that_a_job_dies_of_is_in_no_mean(run):
    source = """
    model = torch.nn.Linear(64, 64)
    for length in [8] * 5 + [2**50]:
        model(torch.ones(1, 64).expand(length, 64))
    """
    record, _ = run(source, *COSTS, status=1)
    assert record.ending.is_out_of_memory and row_of(record, "model").flops == 2 * 8 * 64 * 64


def test_work_that_varies_with_no_known_size_has_no_rates(run):
    source = """
    class Net(torch.nn.Module):
        def forward(self, x, length):
            return self.fixed(x).sum() + self.uneven(torch.ones(length, 64)).sum()
    model = Net()
    model.fixed, model.uneven = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
    for length in (900, 700, 8, 800, 900, 700):
        model(torch.ones(64, 64), length)
    """
    record, report = run(source, *COSTS)
    uneven = {row.path for row in record.rows if row.measured and row.measured.is_uneven}
    assert uneven == {("model",), ("model", "uneven")}
    assert record.costs.step.mfu is None and record.costs.step.is_estimate
    cells = next(line for line in report.splitlines() if line.startswith("  uneven")).split()
    assert "~65.5" in cells and "Calls differ in their work" in report
    assert not {"compute", "memory", "overhead"} & set(cells)


def test_a_step_that_the_scaler_skips_is_a_step(run):
    source = """
    model = torch.nn.Linear(4, 4)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
    for step in range(8):
        scaler.scale(model(torch.full((1, 4), float("inf") if step in (0, 4) else 1.0)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    """
    record, _ = run(source)
    assert (record.step_count, row_of(record, "optimizer").count) == (8, 6)


@pytest.mark.parametrize(("options", "steps"), [((), 6), (("--steps", "1:4"), 3)])
def test_an_evaluation_is_no_step(run, options, steps):
    source = """
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(6):
        model(torch.ones(1, 4)).sum().backward()
        optimizer.step()
        if step in (2, 5):
            with torch.no_grad():
                model(torch.ones(1, 4))
    """
    assert run(source, *options)[0].step_count == steps


def test_a_pipe_that_hides_the_exit_status_hides_no_ending(tmp_path):
    (tmp_path / "job.py").write_text("import time, torch\n" + DIES.format(end="raise ValueError"))
    pipe = f"{sys.executable} job.py | cat"
    done = processes.command("run", "--auto", "--json", "t.json", "--", "sh", "-c", pipe, cwd=tmp_path)
    assert storing.load(tmp_path / "t.json").ending.name == "ValueError" and "died of" in done.stderr


@on_linux
def test_the_record_of_a_process_that_nobody_has_reaped_counts(tmp_path):
    (folder := tmp_path / "job").mkdir()
    with subprocess.Popen(["true"]) as dead:
        os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
        (folder / f"{dead.pid}-1.announced").touch()
        (folder / f"{dead.pid}-1.interim").write_text('{"record": {"rows": []}}')
        still_running = (inbox := results.Inbox(folder)).close()
    assert (len(inbox.results), inbox.lost, still_running) == (1, [], 0)
