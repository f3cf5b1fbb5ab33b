"""Tables that can be read, and saved files shown again and compared."""

import itertools

from compat_nvtx.profiler.record import storing
from support import processes
from support.records import mixed

LAYERS = {
    f"h.{layer}/h.{layer}.{part}": cost for layer in range(12) for part, cost in (("attn", 1), ("mlp", 3))
}


def row_named(name, lines):
    return next(line for line in lines if line.split()[:1] == [name])


def test_numbered_siblings_fold_and_the_odd_one_is_named(job, command):
    job("a.json", LAYERS | {"h.7/h.7.mlp": 15})
    lines = command("report", "a.json")
    block, attention, mlp = (row_named(name, lines) for name in ("h.*", "attn", "mlp"))
    assert block.split()[:4] == ["h.*", "(12", "merged)", "120"]
    assert all(line.endswith("h.7 is far slower than the others") for line in (block, mlp))
    assert attention.split()[0] == "attn" and attention.endswith("20.0%  ##")
    assert any("Look first at step/h.*/mlp" in line for line in lines)
    assert (
        len(storing.load("a.json").rows)
        == 37
        == sum(
            "%" in line and "Look first" not in line
            for line in command("report", "--unfold", "--top=0", "a.json")
        )
    )
    assert not any("attn" in line for line in command("report", "--depth=2", "--top=0", "a.json"))


def test_mixed_names_keep_what_tells_them_apart_and_no_control_character_is_shown(job, command):
    shared = [f"model.encoder.layer.{name}" for name in ("norm", "residual")]
    parts = [[*shared, f"model.encoder.layer.{own}"] for own in ("first", "second")]
    kinds = {f"mixed: {' + '.join(each)}": mixed(*each) for each in parts}
    lines = command("report", job("a.json", dict.fromkeys([*kinds, "a\x1b[2J\r\x9b"], 1), kinds=kinds))
    assert [line.split()[1] for line in lines if line.startswith("  mixed")] == [
        "layer.first",
        "layer.second",
    ]
    assert all(line.isprintable() and len(line) <= 120 for line in lines)


def test_a_rank_that_waits_is_not_the_straggler(job, command):
    for rank, work in enumerate((2, 10, 2)):
        job(
            f"{rank}.json",
            {"layer": work, "collective: all_reduce": 11.5 - work * 1.1},
            rank=rank,
            kinds={"collective: all_reduce": {"kind": "collective"}},
        )
    lines = command("report", "0.json", "1.json", "2.json")
    step, layer, collective, first = (
        row_named(name, lines) for name in ("step", "layer", "collective:", "80.00")
    )
    assert step.endswith(" rank 1") and layer.endswith(" rank 1") and collective.endswith("waits for rank 1")
    assert first.split() == ["80.00", "ms", "rank", "1", "step/layer"]
    assert "is of rank 0 too" in command("report", "0.json", "0.json", status=2)[0]


def test_the_table_keeps_every_top_row(job, command):
    layers = {f"model/{''.join(name)}": 5 for name in itertools.product("abcdefgh", repeat=2)}
    lines = command("report", job("t.json", layers | {"optimizer": 1}, around=()))
    assert sum(line.startswith("optimizer ") for line in lines) == 1 and len(lines) <= 40
    shown = sum(line.startswith("  ") and "%" in line and "model/" not in line for line in lines)
    assert any(line.startswith(f"Smaller rows left out: {64 - shown}.") for line in lines)


def test_files_of_version_one_are_shown_and_compared(command):
    stored = str(processes.TESTS / "data" / "timing-1.json")
    assert row_named("attn", command("report", stored)).split()[1] == "6"
    assert command("compare", stored, stored, "--fail-above=0")[2].endswith("within noise")
