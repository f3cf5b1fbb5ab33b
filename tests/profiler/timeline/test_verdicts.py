"""What ``report`` and ``compare`` say of a device's timeline."""

import re

import pytest

from support.traces import ALL_REDUCE, COPY, MadeTrace, loading_job, shapes


def opening(report):
    return report.partition("\nrange ")[0]


def test_an_idle_device_leads_to_the_loader(command):
    said = opening(command("report", loading_job(89.5)))
    assert re.search(r"A step takes 100(\.0+)? ms on the GPU: compute 10%, .* idle 90%", said)
    assert "the host is busy in load_batch" in said and "train.py:12" in said and "relu" not in said


def test_a_graphs_kernels_count_in_full_though_their_flops_are_unknown(command):
    trace = MadeTrace()
    for number in range(5):
        trace.step(number, now := number * 20.5, 20.5)
        trace.range("decode", now, 0.3), trace.range("sampler", now + 0.5, 0.3)
        trace.launch(now + 0.1, *(("fused_moe", now + 0.2 + n, 1) for n in range(19)), call="cudaGraphLaunch")
        trace.launch(now + 0.6, ("softmax", now + 19.2, 1), op="aten::_softmax")
    assert "fused_moe takes 93%, and softmax takes 5%" in opening(command("report", trace))


def test_a_trace_with_no_ranges_or_steps_gets_its_top_kernels(command):
    trace = MadeTrace()
    trace.launch(0, ("void at::native::gemm<float>", 0.1, 9)), trace.launch(1, ("tanh", 9.1, 1))
    said = command("report", trace)
    assert "marks no steps" in said and "gemm<float> takes 90%" in said


@pytest.mark.parametrize(("name", "part"), [(ALL_REDUCE, "communication"), (COPY, "copies")])
@pytest.mark.parametrize("is_hidden", [True, False])
def test_only_what_compute_does_not_hide_is_advice(command, name, part, is_hidden):
    trace = MadeTrace()
    for number in range(3):
        trace.step(number, now := number * 100, 100)
        trace.launch(now, ("gemm", now + 0.1, 99.8 if is_hidden else 20), op="aten::mul")
        trace.range("exchange", now + 1, 1)
        trace.launch(now + 1.1, (name, now + 19.9, 80))
    said = opening(command("report", trace))
    assert (f"Look first at the {part}" in said) != is_hidden
    assert (f"{part} 0%" in said, f"{name} in exchange" not in said) == (is_hidden, is_hidden)


def test_steps_that_are_named_by_their_batch_are_one_row(command):
    trace = MadeTrace()
    for number in range(20):
        trace.range(f"execute_context_0_generation_32(sk{32785 + 32 * number})", now := number * 10, 9.9)
        for index in range(3):
            trace.range(f"stage {index}", now + 1 + index, 0.5)
            trace.launch(now + 1.1 + index, ("silu", now + 1.2 + 3 * index, 3), op="aten::silu")
    said = command("report", trace, "--unfold")
    assert re.search(r"^execute_context_\*_generation_\*\(sk\*\) +20 ", said, re.M)
    assert re.findall(r"^  stage (\d) +20 ", said, re.M) == ["0", "1", "2"]


def rank(number, loading, world_size=3):
    trace = MadeTrace(number, world_size)
    for step in range(5):
        trace.step(step, now := number * 1234 + step * 60, 60)  # the ranks' clocks differ
        trace.range("load_batch", now, loading)
        trace.launch(now + loading + 0.2, ("gemm", now + loading + 0.3, 10), op="aten::relu")
        trace.launch(now + loading + 0.6, (ALL_REDUCE, now + loading + 10.3, 49.5 - loading))
    return trace


@pytest.mark.parametrize("late", [0, 2])
def test_a_folder_of_ranks_names_the_one_that_the_others_wait_for(command, tmp_path, late):
    for number in range(3):
        rank(number, 45 if number == late else 5).save(tmp_path / f"worker{2 - number}.json")
    (tmp_path / "notes.txt").write_text("not a trace")
    said = command("report", tmp_path)
    assert re.findall(r"Rank (\d) is the (?:straggler|slowest)", said) == [str(late)]
    assert "busy in load_batch" in said and "no record" not in said


def test_the_wait_for_a_straggler_is_that_of_a_step(command):
    said = command("report", rank(0, 5), rank(1, 45), rank(2, 5))
    assert "last to 5 of 5 collectives, and the others wait 40.00 ms a step" in said


def test_even_ranks_have_no_straggler(command):
    assert "straggler" not in command("report", *(rank(number, 5 + number / 10) for number in range(3)))


def test_a_missing_rank_is_named(command):
    assert "There is no record of rank 1." in command("report", rank(0, 5), rank(2, 45))


@pytest.mark.parametrize(
    ("after", "change"),
    [
        ({"loading": 45}, "idle rose by 40.00 ms."),
        ({"loading": 5, "compute": 30}, "compute rose by 20.00 ms."),
    ],
)
def test_compare_judges_the_real_step_and_names_the_part(command, after, change):
    quick, slow = loading_job(5, steps=12), loading_job(**after, steps=12)
    assert f"On the GPU, {change}" in command("compare", quick, slow, "--fail-above", "10", status=1)
    assert change.replace("rose", "fell") in command("compare", slow, quick, "--fail-above", "10")


def folder_of(path, *traces):
    path.mkdir()
    for index, trace in enumerate(traces):
        trace.save(path / f"worker{index}.json")
    return path


def as_rank(number, trace, world_size=2):
    of_rank = MadeTrace(number, world_size)
    of_rank.events = trace.events
    return of_rank


def test_compare_judges_every_rank_of_two_folders(command, tmp_path):
    quick, slow = loading_job(5, steps=12), loading_job(45, steps=12)
    before = folder_of(tmp_path / "a", as_rank(0, quick), as_rank(1, quick))
    after = folder_of(tmp_path / "b", as_rank(0, quick), as_rank(1, slow))
    said = command("compare", before, after, "--fail-above", "10", "--html", tmp_path / "t.html", status=1)
    assert re.search(r"^Rank 0: .* within noise\.\nRank 1: .* slower\.$", said, re.M)
    assert "idle rose by 40.00 ms" in said and "on rank 1" in said and "on rank 0" not in said
    assert "The rest is of rank 1" in (tmp_path / "t.html").read_text()
    swapped = folder_of(tmp_path / "c", as_rank(1, slow), as_rank(0, quick))
    assert "FAIL" not in command("compare", after, swapped, "--fail-above", "10")


def test_the_gate_of_counts_judges_every_rank(command, tmp_path):
    before = folder_of(tmp_path / "a", as_rank(0, matmuls()), as_rank(1, matmuls()))
    after = folder_of(tmp_path / "b", as_rank(0, matmuls()), as_rank(1, matmuls(syncs=1)))
    said = command("compare", before, after, "--costs", "--fail-above", "5", status=1)
    assert re.search(r"^Rank 0: No count .*\nRank 1: B differs, over all ranges, in .*syncs", said, re.M)
    assert "syncs on rank 1" in said


@pytest.mark.parametrize(("in_a", "in_b"), [((0, 1, 2), (0, 1)), ((0, 1), (0, 1)), ((0, 1, 2), (0,))])
def test_the_gate_does_not_pass_a_rank_that_it_has_not_seen(command, tmp_path, in_a, in_b):
    folders = [
        folder_of(tmp_path / name, *(rank(number, 5) for number in ranks))
        for name, ranks in (("a", in_a), ("b", in_b))
    ]
    for options, status in ((), 0), (("--fail-above", "10"), 2):
        assert re.search(
            r"B has no record of rank .*2\.", command("compare", *folders, *options, status=status)
        )


def matmuls(*, are_replayed=False, syncs=0):
    trace = MadeTrace()
    for number in range(6):
        trace.step(number, now := number * 5, 5)
        trace.range("model", now, 4.9)
        kernels = [("gemm", now + 0.4 + index, 1) for index in range(4)]
        for index, kernel in enumerate(kernels[: 1 if are_replayed else 4]):
            trace.launch(now + 0.05 + index / 10, kernel, op="aten::mm", **shapes(4096))
        if are_replayed:
            trace.launch(now + 0.2, *kernels[1:], call="cudaGraphLaunch")
        for index in range(syncs):
            trace.launch(now + 4.5 + index / 10, op="aten::item", call="cudaStreamSynchronize")
    return trace


@pytest.mark.parametrize("options", [(), ("--costs",)])
def test_compare_never_takes_unknown_flops_for_none(command, options):
    pair = matmuls(), matmuls(are_replayed=True)
    for traces in pair, pair[::-1]:
        assert not re.search(r"FLOPs (fell|rose)|-75|\+300", command("compare", *traces, *options))


@pytest.mark.parametrize(("before", "after", "status"), [(0, 1, 1), (1, 2, 1), (1, 1, 0), (1, 0, 0)])
def test_a_new_sync_fails_the_gate_of_counts(command, before, after, status):
    traces = matmuls(syncs=before), matmuls(syncs=after)
    assert "syncs" in command("compare", *traces, "--costs", "--fail-above", "5", status=status)
