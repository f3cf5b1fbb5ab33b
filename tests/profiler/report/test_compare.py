"""``compat-nvtx compare`` on timing files: what fails the gate, and what does not."""

import cProfile
import json
import pstats
import random
import re
from pathlib import Path

import pytest

from compat_nvtx.profiler.record.rows import Compilations
from support.records import OUTSIDE, mixed, record_of, row_of


@pytest.fixture
def failing(command):
    """The rows that fail, and the status that goes with them."""

    def run(*arguments, limit=10, fails=True):
        last = command("compare", *arguments, f"--fail-above={limit}", status=int(fails))[-1]
        return last.partition("slower: ")[2].split(", ") if fails else []

    return run


def cells(lines):
    return {name: rest for name, *rest in (re.split(r"\s{2,}", line.strip()) for line in lines)}


def test_the_whole_step_comes_first_and_then_the_tree(job, command, failing):
    before = job("a.json", {"same": lambda step: 10 + step % 2, "slower": 4, "gone": 1})
    after = job("b.json", {"same": lambda step: 10.2 + step % 2, "slower": 8, "new": 2}, steps=20)
    headline, *lines = command("compare", before, after)
    assert headline.startswith("The time in a step is") and headline.endswith("slower.")
    found = cells(lines[1:7])
    assert list(found)[:2] == ["whole step", "step"] and found["whole step"][-1] == "slower"
    assert found["slower"] == ["4.00 ms", "8.00 ms", "2.000", "4.00 ms", "8.00 ms", "slower"]
    assert [found[name][-1] for name in ("same", "new", "gone")] == ["within noise", "only in B", "only in A"]
    assert lines[7].endswith("in a step, of 10 and 20.") and lines[9].split() == [
        "+",
        "4.00",
        "ms",
        "step/slower",
    ]
    assert len(command("compare", before, after, "--depth=1", "--top=0")) == 5
    assert failing(before, after, limit=50) == ["step/slower"]


def test_layers_fold_and_one_of_them_can_fail(job, command, failing):
    layers = {f"h.{layer}/h.{layer}.mlp": 3 for layer in range(12)}
    before, after = job("a.json", layers), job("b.json", layers | {"h.7/h.7.mlp": 5})
    assert cells(command("compare", before, after))["h.* (12 merged)"][:5:3] == ["36.00 ms", "3.00 ms"]
    assert failing(before, after) == ["step/h.7/mlp", "step/h.7"]


@pytest.mark.parametrize(
    ("name", "shown"), [("h.{}", "h.* (12 merged)"), ("{}", "numbered layers (12 merged)")]
)
def test_a_folded_name_from_the_table_is_a_pattern(name, shown, job, command):
    layers = {name.format(layer): 3 for layer in range(12)}
    before, after = job("a.json", layers), job("b.json", dict.fromkeys(layers, 5))
    assert shown in cells(command("compare", before, after))
    command("compare", before, after, "--fail-above=10", f"--only=step/{shown}", status=1)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": 10}, {"a": lambda step: 400 if step == 5 else 10}, []),
        ({"a": 100, "tiny": 0.5}, {"a": 100, "tiny": 1.5}, []),
        ({"a": 10, "old name": 10}, {"a": 10, "new name": 10}, []),
        ({"a": 10}, {"a": 10, "new": 40}, ["step/new", "step", "whole step"]),
        ({"a": 10}, {"a": lambda step: 90 if step % 2 else 10}, ["step/a", "step", "whole step"]),
        ({"a": 5}, {"a": lambda step: 100 if step % 9 == 8 else 5}, ["step/a", "step", "whole step"]),
        (
            {"a": 5, "b": lambda step: 50 * (step % 9 == 8)},
            {"a": lambda step: 5 + 50 * (step % 9 == 8), "b": 0},
            [],
        ),
        ({"a": 5}, {"a": lambda step: 400 if step in (7, 9) else 5}, []),
    ],
    ids=[
        "one pause",
        "does not matter",
        "renamed",
        "new work",
        "every other call",
        "rare work",
        "pauses that move",
        "two pauses",
    ],
)
def test_what_fails(before, after, expected, job, failing):
    assert failing(job("a.json", before, 30), job("b.json", after, 30), fails=bool(expected)) == expected


def test_a_change_shows_through_a_busy_machine_and_the_machine_alone_does_not(job, failing):
    chance = random.Random(0)

    def busy(name, costs):
        def held_up(cost):
            return lambda _: cost * chance.gauss(1, 0.02) + (4 if chance.random() < cost / 16 else 0)

        return job(name, {path: held_up(cost) for path, cost in costs.items()}, steps=40)

    same = {"a": 2, "b": 4, "c": 4}
    for _ in range(10):
        assert failing(busy("a.json", same), busy("b.json", same), fails=False) == []
        assert "step/a" in failing("a.json", busy("c.json", same | {"a": 2.5}))


def test_without_steps_both_sides_have_one_unit(save, command, failing):
    files = [
        save(
            name, record_of([row_of(("prefill",), [40] * rounds), row_of(("decode",), [decode] * 8 * rounds)])
        )
        for name, decode, rounds in (("a.json", 3, 6), ("b.json", 9, 12))
    ]
    assert cells(command("compare", *files))["decode"][:2] == ["24.00 ms", "72.00 ms"]
    assert failing(*files) == ["decode", "whole step"]


def test_what_a_run_does_once_is_not_slower_in_a_shorter_run(save, failing):
    for name, steps in (("a.json", 100), ("b.json", 20)):
        save(
            name, record_of([row_of(("load",), [10] * 20), row_of(("work",), [5] * steps)], step_count=steps)
        )
    assert failing("a.json", "b.json", fails=False) == []


def test_recompiles_count(job, command, failing):
    first, last = (
        job(name, {"a": 1}, compilations=Compilations(time)) for name, time in (("a", 90), ("c", 70))
    )
    recompiling = job("b", {"a": 1}, compilations=Compilations(400, 3, 300))
    assert "(recompiling)" in failing(first, recompiling)
    assert "after the first step: 3" in command("compare", first, recompiling)[-1]
    assert "(recompiling)" not in cells(command("compare", first, last))


def test_only_chosen_rows_are_gated(job, command, failing):
    files = job("a.json", {"net [1]/attn": 4, "load": 4}), job("b.json", {"net [1]/attn": 4, "load": 8})
    assert failing(*files, "--only=attn", "--only=step/net [1]", fails=False) == []
    assert failing(*files, "--only=lo*") == ["step/load"]
    assert "matches no row" in command("compare", *files, "--only=mlp", status=2)[0]


def test_a_row_that_only_one_folded_layer_has_is_matched_by_each_spelling(job, failing):
    layers = {f"h.{layer}/h.{layer}.mlp": 3 for layer in range(12)}
    before = job("a.json", layers | {"h.7/h.7.adapter": 3})
    after = job("b.json", layers | {"h.7/h.7.adapter": 9})
    for spelling in ("h.7/adapter", "h.7/h.7.adapter", "h.*/adapter"):
        assert failing(before, after, f"--only={spelling}") == ["step/h.*/adapter"]


def test_eager_against_compiled(job, command):
    eager = job("a.json", {"block/norm": 2, "block/act": 2, "block/matmul": 5})
    compiled = job(
        "b.json",
        {"block/mixed: norm + act": 1, "block/norm": 0.5, "block/matmul": 5},
        kinds={"mixed: norm + act": mixed("norm", "act")},
    )
    found = cells(command("compare", compiled, eager))
    assert (found["block"][-1], found["norm"][-1]) == ("slower", "partly fused")


@pytest.mark.parametrize("whole", ["", "net/"], ids=["before version 3", "under the whole"])
def test_a_model_that_one_file_splits_by_shape(whole, job, command):
    split = job(
        "b.json",
        {f"{whole}net [1, 4]/fc": 2, f"{whole}net [1, 1]/fc": 2},
        kinds={name: {"kind": "shape", "parts": (("net",),)} for name in ("net [1, 4]", "net [1, 1]")},
    )
    assert cells(command("compare", job("a.json", {"net/fc": 2}), split))["fc"][:3] == [
        "2.00 ms",
        "4.00 ms",
        "2.000",
    ]


@pytest.mark.parametrize(("outside", "fails"), [(2, False), (4, True)])
def test_what_is_left_of_a_step_is_judged_by_the_whole_step(outside, fails, job, failing):
    for name, cost in (("a.json", 1), ("b.json", outside)):
        job(name, {"net": 19, "(outside ranges)": cost}, around=(), kinds={"(outside ranges)": OUTSIDE})
    found = failing("a.json", "b.json", limit=10, fails=fails)
    assert found == ["(outside ranges)", "whole step"] * fails


def test_it_names_what_differs_between_the_runs(job, command):
    content = json.loads(Path(job("a.json", {"a": 1})).read_text())
    content["origin"] |= {"threads": 64, "script": "other\x1b[2J.py"}
    Path("b.json").write_text(json.dumps(content))
    *_, title, _, script, threads = command("compare", "a.json", "b.json")
    assert title == "The runs differ:" and script.isprintable() and threads.split()[::2] == ["threads", "64"]


@pytest.mark.parametrize("arguments", [["report", "t.json"], ["compare", "t.json", "t.json"]])
def test_the_work_grows_as_the_rows_do(arguments, job, command):
    def calls_for(layers):
        names = (f"b{layer}x/{name}" for layer in range(layers) for name in ("a", "m", "mixed: a + m"))
        job("t.json", dict.fromkeys(names, 1), steps=2, kinds={"mixed: a + m": mixed("a", "m")})
        with cProfile.Profile() as profile:
            command(*arguments)
        return pstats.Stats(profile).total_calls

    assert calls_for(200) < 11 * calls_for(20)


def test_one_of_many_layers_gets_a_row_of_its_own(job, command):
    layers = {f"layers.{number}/layers.{number}.mlp": 4 for number in range(24)}
    lines = command("compare", job("a.json", layers), job("b.json", layers | {"layers.17/layers.17.mlp": 12}))
    assert cells(lines)["layers.17"][:3] == ["4.00 ms", "12.00 ms", "3.000"]
    largest = lines[lines.index("Largest changes in a range's own time:") + 1]
    assert largest.split() == ["+", "8.00", "ms", "step/layers.17/mlp"]


def test_a_file_reads_the_same_against_any_other(job, command):
    uneven = job("a.json", {"work": lambda step: 30 if step == 4 else 3})
    others = job("b.json", {"work": 1}), job("c.json", {"work": lambda step: 9 + step})
    assert {cells(command("compare", uneven, other))["work"][0] for other in others} == {"5.70 ms"}


@pytest.mark.parametrize(("last_step", "status"), [(2, 0), (9, 1)])
def test_only_compiling_that_goes_on_counts(job, command, last_step, status):
    after = job("b.json", {"work": 1}, compilations=Compilations(5000, 2, 4000, last_step))
    lines = command("compare", job("a.json", {"work": 4}), after, "--fail-above=10", status=status)
    assert any("the verdict leaves them out" in line for line in lines) == (not status)


def test_the_only_models_of_two_files_are_paired(job, command):
    before, after = job("a.json", {"Net/fc": 2}, around=()), job("b.json", {"FastNet/fc": 1}, around=())
    assert cells(command("compare", before, after))["fc"][2] == "0.500"
