"""``run --auto`` on scripts that know nothing of us."""

import re

import pytest

from compat_nvtx import timing
from compat_nvtx.profiler.record import storing
from compat_nvtx.profiler.report.document import Options
from compat_nvtx.profiler.report.overview import document_of
from support import processes
from support.program_files import copy_program, programs_beside
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.fresh, inner_ranges]
PROGRAMS = programs_beside(__file__)
GARBAGE = "garbage collection"
PLANTED = processes.TESTS / "scenarios" / "jobs" / "planted.py"


def run_auto(folder, *options, program=None, arguments=(), flag="--auto", **settings):
    if program is not None:
        copy_program(program, folder)
        options = (*options, "job.py", *arguments)
    done = processes.command("run", flag, "--json", "t.json", *options, cwd=folder, **settings)
    return done, {"/".join(row.path): row for row in timing.read_json(folder / "t.json")}


def top_rows(rows):
    return {path: row.count for path, row in rows.items() if "/" not in path and path != GARBAGE}


def first_of_the_largest(table):
    """In jobs this short, one recompilation can take longer than anything else, so it is passed over."""
    entries = re.search(r"(?m)^(?:Largest parts|Where one rank).*\n((?s:.*))", table)[1].splitlines()
    return next(line for line in entries if "recompiling" not in line and not line.startswith(" " * 8))


@pytest.mark.models
@pytest.mark.parametrize(
    ("job", "found"),
    [
        ("trainer loader", "  data loading"),
        ("trainer layer checkpointed", "/act"),
        ("lightning loader", "  data loading"),
        ("lightning layer compiled", "student/transformer/h.*/mlp/act"),
        ("generate layer compiled", "gpt/gpt [1, 1]/transformer/h.*/mlp/act"),
    ],
)
def test_what_is_planted_is_the_top_row(job, found, tmp_path):
    done, rows = run_auto(tmp_path, PLANTED, *job.split())
    # If recompiling leads, the report lists the compilations, and so the parts are taken from the whole one.
    whole = document_of(storing.load(tmp_path / "t.json"), Options())
    parts = next(block for block in whole.sections[0].blocks if getattr(block, "id", None) == "parts")
    assert found.strip() in next(entry.name for entry in parts.entries if entry.name != "recompiling")
    assert rows["(outside ranges)"].count == 6
    assert ("(recompute)" in done.stderr) == ("checkpointed" in job)
    assert ("h.1 is far slower" in done.stderr) or "loader" in job
    if "generate" in job:
        assert top_rows(rows) == {"gpt": 6, "(outside ranges)": 6}
        assert [rows[f"gpt/gpt [1, {length}]"].count for length in (5, 1)] == [1, 5]
    else:
        assert [top_rows(rows)[name] for name in ("backward", "optimizer")] == [6, 6]


@pytest.mark.models
def test_a_twelve_layer_step_fits_a_screen_and_has_the_bare_result(tmp_path):
    done, _ = run_auto(tmp_path, PLANTED, "trainer", "nothing")
    table = done.stderr[done.stderr.index("compat_nvtx timing") :].splitlines()[:-1]
    assert len(table) <= 40 and max(map(len, table)) <= 120 and "Largest parts" in done.stderr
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


TWO_MODELS = PROGRAMS / "two_models.py"


def test_two_models_and_two_optimizers_with_accumulation(tmp_path):
    _, rows = run_auto(tmp_path, program=TWO_MODELS)
    expected = {"data loading": 9, "encoder": 8, "decoder": 8, "backward": 8, "optimizer": 8}
    assert top_rows(rows) == expected | {"(outside ranges)": 4}
    assert {"encoder/0", "backward/decoder (backward)/0 (backward)"} <= set(rows) and "_wrapped" not in str(
        rows
    )
    total = sum(row.total_ms for path, row in rows.items() if "/" not in path)
    assert total == pytest.approx(8 * 100, abs=0.1)


def test_chosen_steps(tmp_path):
    _, rows = run_auto(tmp_path, "--steps", "1:3", program=TWO_MODELS)
    assert [top_rows(rows)[name] for name in ("encoder", "optimizer", "(outside ranges)")] == [4, 4, 2]
    done, rows = run_auto(tmp_path, "--steps", "10:12", program=TWO_MODELS)
    assert not rows and "step 10, but 4 steps ended. Each step of the optimizer ends one" in done.stderr


def test_plain_modules_keeps_two_models_apart_and_adds_no_row(tmp_path):
    _, rows = run_auto(tmp_path, program=TWO_MODELS, flag="--modules")
    assert {path.removesuffix(" (backward)") for path in top_rows(rows)} == {"Sequential", "Sequential #2"}


COMPILED = PROGRAMS / "compiled_with_many_sizes.py"


def test_the_graphs_are_the_bare_scripts_and_sizes_make_one_tree(tmp_path):
    done, rows = run_auto(tmp_path, program=COMPILED)
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout
    models = {path: count for path, count in top_rows(rows).items() if path.startswith("net")}
    assert models == {"net": 12} and rows["net/0"].count == 12
    assert rows["(outside ranges)"].count == rows["optimizer"].count == 12
    assert re.search(r"torch compiled for .* after the first step: [1-9]", done.stderr)


HIDDEN = PROGRAMS / "hidden_time.py"


def test_the_hidden_time_has_names(tmp_path):
    done, rows = run_auto(tmp_path, program=HIDDEN)
    each_step = dict.fromkeys(
        ("net", "criterion", "backward", "gradient clipping", "optimizer", "(outside ranges)"), 12
    )
    assert top_rows(rows) == each_step | {"net (eval)": 3, "torch.save": 3}
    assert rows[GARBAGE].total_ms > 15 * 50
    outside = {line.function for line in storing.load(tmp_path / "t.json").hot_lines if not line.path}
    assert outside >= {"in_python", "waits"} and "in waits" in done.stderr
    assert "torch compiled for" not in done.stderr


def test_a_collection_is_no_part_of_the_range_that_it_interrupts(tmp_path):
    _, rows = run_auto(tmp_path, program=PROGRAMS / "collects_in_forward.py", from_scratch=True)
    assert [rows[GARBAGE].total_ms, rows["net"].total_ms] == pytest.approx([6 * 50, 6 * 2], abs=0.1)


def test_the_collections_of_the_first_step_are_no_steady_ones(tmp_path):
    _, rows = run_auto(tmp_path, program=PROGRAMS / "collects_most_at_first.py")
    assert rows[GARBAGE].first_count == 500 and rows[GARBAGE].steady_ms == pytest.approx(
        rows[GARBAGE].mean_ms * 19
    )


@pytest.mark.parametrize("call", ["eager", "compiled"])
def test_a_module_has_one_name_eager_and_compiled(call, tmp_path):
    copy_program(PROGRAMS / "serving.py", tmp_path, "serving.py")
    _, rows = run_auto(tmp_path, program=PROGRAMS / "calls_serving.py", arguments=[call])
    assert {*top_rows(rows)} - {"(outside ranges)"} == {"encoder", "unet"}


def test_a_loader_in_compiled_code_breaks_as_in_the_bare_script(tmp_path):
    done, _ = run_auto(tmp_path, program=PROGRAMS / "loader_in_compiled_code.py")
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout
    assert "set_eval_frame" not in done.stderr


SIX_STEPS = PROGRAMS / "six_steps.py"


@pytest.mark.parametrize(
    "loop",
    [
        "in turns",
        "compiled, in turns",
        "one is rarer",
        "one after the other",
        "a new one each time",
        "a new one each time, and all are kept",
        "a subclass",
    ],
)
def test_steps_with_optimizers_that_come_and_go(loop, tmp_path):
    _, rows = run_auto(tmp_path, program=SIX_STEPS, arguments=[loop])
    assert rows["(outside ranges)"].count == 6


@pytest.mark.parametrize(("window", "count"), [((), 6), (("--steps", "2:5"), 3)])
def test_a_step_that_is_compiled_whole(window, count, tmp_path):
    _, rows = run_auto(tmp_path, *window, program=SIX_STEPS, arguments=["compiled whole"])
    assert rows["(outside ranges)"].count == rows["optimizer"].count == count


def test_the_wait_for_a_loader_to_end_is_part_of_the_last_step(tmp_path):
    _, rows = run_auto(tmp_path, program=TWO_MODELS, arguments=["slow to end"])
    total = sum(row.total_ms for path, row in rows.items() if "/" not in path)
    assert rows["(outside ranges)"].count == 4 and total == pytest.approx(8 * 100 + 500, abs=0.1)


def test_layers_that_a_method_of_their_model_calls(tmp_path):
    _, rows = run_auto(tmp_path, program=PROGRAMS / "layers_of_a_method.py")
    assert set(rows) == {"layers.0", "layers.1", "(outside ranges)"}


SHARDED = PROGRAMS / "sharded.py"


@needs("torch>=2.8", "this torch has no FSDP2 for the CPU")
def test_collectives_have_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    copy_program(SHARDED, tmp_path)
    processes.command("run", "--auto", "--json", "t.json", "job.py", cwd=tmp_path)
    rows = {row.path: row.count for row in timing.read_json(tmp_path / "t.rank0.json")}
    assert rows["collective: all_reduce",] == 4 and ("Linear",) in rows
    assert (rows["collective: broadcast",], rows.get(("collective: wait",))) == (20, 20)


FUNCTIONAL = PROGRAMS / "functional_collectives.py"


def test_functional_collectives_have_rows_and_compile_as_in_the_bare_script(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    copy_program(FUNCTIONAL, tmp_path)
    done = processes.command("run", "--auto", "--json", "t.json", "job.py", cwd=tmp_path)
    rows = {row.path: row.count for row in timing.read_json(tmp_path / "t.rank0.json")}
    assert rows == {(f"collective: {name}",): 2 for name in ("all_reduce", "all_gather", "broadcast")}
    (tmp_path / "job.py.store").unlink(missing_ok=True)
    assert done.stdout == processes.run("job.py", cwd=tmp_path, on=False).stdout
