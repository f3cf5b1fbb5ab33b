"""Jobs that need a process of their own: for its contexts, its allocator's figures, or its end."""

import os

import pytest

from compat_nvtx.profiler.live.step_log import MAX_LOGGED
from compat_nvtx.profiler.record import storing
from compat_nvtx.profiler.record.costs import Held
from compat_nvtx.profiler.report.advice import Advice
from compat_nvtx.profiler.report.folding import Folding
from support import processes
from support.program_files import programs_beside
from support.versions import END_OF_CAPTURE, needs

pytestmark = [pytest.mark.simulated, pytest.mark.modes("on"), pytest.mark.fresh]
JOBS = processes.TESTS / "scenarios" / "gpu" / "incidents.py"
MIB = 1 << 20


@pytest.fixture
def run(tmp_path):
    def done_and_record(name, *options, **settings):
        words = "run", "--auto", "--costs", *options, "--json", "t.json", JOBS, name
        return processes.command(*words, cwd=tmp_path, **settings), storing.load(tmp_path / "t.json")

    return done_and_record


def test_a_model_on_the_second_device_leaves_the_first_alone(run):
    done, record = run("on_the_second_device")
    assert done.stdout == "[1] True\n" and record.rows[0].clock == "cpu"


def test_boards_that_differ_each_have_their_peak(run):
    costs = run("on_two_boards", SIM_SECOND_BOARD="NVIDIA L4")[1].costs
    assert [costs.peak_rate("float32", device) for device in (0, 1)] == [67e12, 30.3e12]


@pytest.mark.parametrize("options", [(), ("--steps", "2:4")], ids=["all steps", "some steps"])
def test_a_blocked_side_stream_holds_nothing_up(run, options):
    done, record = run("with_a_blocked_side_stream", *options)
    assert done.stdout == "False 0\n" and record.costs.step.flops == 4 * 256**3


def test_a_collection_is_not_counted_beside_the_device_time_that_holds_it(run):
    done, record = run("that_collects_its_garbage")
    shares = {row.path[0]: row.share for row in record.rows if len(row.path) == 1}
    assert shares.pop("garbage collection") is None and sum(shares.values()) == pytest.approx(1)
    assert "garbage collection" not in [part.name for part in Advice(record, Folding(record.rows)).parts]
    assert "Garbage collection has no share" in done.stderr


def test_kineto_prints_nothing_before_the_report(run):
    assert run("plain")[0].stderr.startswith("compat_nvtx timing")


def test_if_cupti_refuses_the_report_says_so(run):
    done, record = run("plain", SIM_CUPTI_ERROR="39", KINETO_LOG_LEVEL="2")
    assert "Kernel times are missing: CUPTI has refused" in done.stderr
    assert "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS" in done.stderr
    assert "stays attached" not in done.stderr and record.costs.step.flops == 4 * 256**3


def test_a_device_side_assert_leaves_the_hosts_count_of_steps(run):
    done, record = run("with_a_device_side_assert", status=1, warns=True)
    assert (record.ending.step, record.step_count) == (9, 10) and "timing, 10 steps" in done.stderr
    assert record.costs.step is None or record.costs.step.flops == 4 * 256**3


def test_cudas_own_lack_of_memory_is_one_too(run):
    done, record = run("when_cuda_has_no_memory", status=1, warns=True)
    assert (
        "CUDA error: out of memory" in done.stderr and record.ending.is_out_of_memory and record.ending.held
    )


def test_a_peak_between_two_readings_is_exact_and_outlasts_a_reset(run):
    done, record = run("with_a_rare_peak")
    memory = record.costs.memory
    assert (memory.peak.path, memory.peak.size) == (("evaluation",), int(done.stdout))
    assert (memory.step, memory.is_lower_bound, memory.growth) == (6, False, None)
    assert [level.step for level in memory.over_the_run if level.highest > 300 * MIB] == [6]


def test_a_peak_from_before_a_range_is_not_that_ranges(run):
    assert run("with_a_peak_before_any_range")[1].costs.memory.peak == Held((), 900 * MIB)


def test_a_long_leak_has_its_size_and_few_levels(run):
    done, record = run("with_a_long_leak")
    memory = record.costs.memory
    assert (memory.growth.held.size, memory.peak.size) == (4096, int(done.stdout.split()[0]))
    assert len(memory.over_the_run) <= MAX_LOGGED + 1  # the peak can add one


def test_the_last_report_gives_up_on_a_stuck_device(run):
    done, record = run("that_gets_stuck", "--trace", "trace.json")
    counts = {row.path[0]: row.count for row in record.rows if len(row.path) == 1}
    assert (counts["model"], counts["beside"], counts.get("collective", 0)) == (3, 1, 0)
    assert "the device had not finished them" in done.stderr and "measurement was dropped" in done.stderr


def test_a_forked_child_touches_no_event_also_at_its_exit():
    done = processes.run(JOBS, "that_forks", COMPAT_NVTX_TIMING="1")
    assert done.stdout == "child cpu\nthe child's status: 0\n"


@needs("torch>=2.11", "earlier releases ignore an error in an event's destructor")
def test_an_event_of_the_jobs_own_does_fail_in_a_forked_child():
    control = processes.run(JOBS, "that_forks_with_an_event_of_its_own", COMPAT_NVTX_TIMING="1")
    assert "initialization error" in control.stderr


def test_while_off_a_stage_timer_patches_only_captures_and_only_on_cuda():
    done = processes.run(JOBS, "that_lists_our_patches", on=False)
    assert done.stdout == f"\nCUDAGraph.capture_begin CUDAGraph.{END_OF_CAPTURE}\n"


@pytest.mark.parametrize(
    ("options", "events", "status"),
    [((), 0, 0), (("--json", "t.json"), 0, 1), (("--trace", "t.json"), 2, 0)],
    ids=["alone", "its record", "the job's trace"],
)
def test_nsys_records_no_cuda_events_unless_a_file_needs_them(options, events, status, tmp_path):
    """The stand-in for nsys writes no report, so a record of that is missing."""
    path = f"{programs_beside(__file__)}{os.pathsep}{os.environ['PATH']}"
    words = "run", "--nsys", *options, JOBS, "that_counts_its_events"
    done = processes.command(*words, cwd=tmp_path, status=status, PATH=path)
    assert f"events: {events}" in done.stdout and "Nsight Systems wrote no report" in done.stderr
    assert ("Work on CUDA is timed only" in done.stdout + done.stderr) == (not events)
