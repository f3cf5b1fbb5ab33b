"""Jobs whose steps are not all alike: they evaluate, prefill, take turns or change as they go."""

import functools

import pytest

from compat_nvtx.profiler.record.steps import step_ms
from support.auto_jobs import COSTS, MIB, on_linux, row_of, run_in

pytestmark = pytest.mark.modes("on")


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_in, tmp_path)


EVALUATES_BETWEEN_STEPS = """
from compat_nvtx import NVTXRangeDecorator as R
model = torch.nn.Linear(4, 4096)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(8):
    if step == 5:
        with torch.no_grad():
            {evaluation}
        kept = None
    model(torch.ones(64, 4)).sum().backward()
    optimizer.step()
"""


@on_linux
@pytest.mark.parametrize(
    ("evaluation", "during"),
    [
        ("model(torch.ones(8192, 4))", "evaluation"),
        ("with R('validate'): kept = [model(torch.ones(256, 4)) for _ in range(40)]", "evaluation"),
        ("model(torch.ones(8, 4)).repeat(1024, 1)", None),
    ],
    ids=["in the model", "in a range around it", "in no range"],
)
def test_a_peak_in_an_evaluation_between_steps_is_not_called_one_of_training(run, evaluation, during):
    memory = run(EVALUATES_BETWEEN_STEPS.format(evaluation=evaluation), *COSTS)[0].costs.memory
    assert memory.peak.size > 120 * MIB and (memory.step, memory.during) == (5, during)


def test_a_measurement_that_reached_its_limit_is_no_news_if_every_range_has_costs(run):
    evaluation = "x = model(torch.ones(8, 4))\n            for _ in range(12_000): x = x + 1"
    record, report = run(EVALUATES_BETWEEN_STEPS.format(evaluation=evaluation), *COSTS)
    assert row_of(record, "model (eval)").flops == 2 * 8 * 4 * 4096 and "stopped" not in report


@on_linux
def test_an_evaluation_before_training_is_measured_again_on_top_of_the_optimizers_state(run):
    source = """
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.Linear(4096, 1))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(8):
        if step in (0, 6):
            with torch.no_grad():
                for _ in range(4):
                    model(torch.ones(2048, 1024))
        model(torch.ones(2, 1024)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    """
    memory = run(source, *COSTS)[0].costs.memory
    assert memory.peak.size == pytest.approx((3 * 16 + 8 + 32) * MIB, rel=0.01)
    assert (memory.step, memory.during) == (6, "evaluation")


WORKS_NOW_AND_THEN = """
from compat_nvtx import NVTXRangeDecorator as R
class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.01 if torch.is_grad_enabled() else 0.3)
        return super().forward(x)
model, x = Model(64, 64), torch.ones(64, 64)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(8):
    model(x).sum().backward()
    if step % {period} == 0:
        with torch.no_grad(): {work}
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("period", "work", "matmuls", "has_an_evaluation"),
    [
        (2, "model(x)", 2, False),
        (2, "R('validate')(lambda: model(x))()", 2, False),
        (1, "model(x)", 3, True),
        (2, "R('whiten')(lambda: x @ x)()", 2.5, False),
    ],
    ids=["evaluation", "evaluation in a range", "reference pass in each step", "other work"],
)
def test_the_time_and_the_flops_of_a_step_are_of_the_same_work(run, period, work, matmuls, has_an_evaluation):
    record, _ = run(WORKS_NOW_AND_THEN.format(period=period, work=work), *COSTS)
    assert record.costs.step.flops == matmuls * 2 * 64**3
    assert (step_ms(record) > 150) == has_an_evaluation


def test_a_steps_time_has_neither_the_setup_nor_what_an_evaluation_does_around_the_model(run):
    source = """
    from compat_nvtx import NVTXRangeDecorator
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    NVTXRangeDecorator("setup")(time.sleep)(2)
    for step in range(8):
        if step % 2:
            with torch.no_grad():
                model(torch.ones(4))
            time.sleep(0.5)
        model(torch.ones(4)).sum().backward()
        time.sleep(0.01)
        optimizer.step()
    """
    assert 10 < step_ms(run(source)[0]) < 200


def test_the_prefills_that_are_in_a_steps_time_are_in_its_flops(run):
    source = """
    model = torch.nn.Linear(64, 64)
    with torch.no_grad():
        for prompt in range(40):
            model(torch.ones(1, 401, 64))
            for token in range(3):
                model(torch.ones(1, 1, 64))
    """
    work = run(source, *COSTS)[0].costs.step
    assert work.flops == pytest.approx(101 * 2 * 64 * 64, rel=0.06) and work.is_estimate


def test_a_step_in_which_nothing_ran_is_not_the_measured_one(run):
    source = """
    generator, critic = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (generator, critic)]
    for step in range(20):
        critic(torch.ones(64, 64)).sum().backward()
        optimizers[1].step()
        if step % 5 == 0:
            generator(torch.ones(64, 64)).sum().backward()
            optimizers[0].step()
    """
    work = run(source, *COSTS)[0].costs.step
    assert (work.flops, work.is_whole) == (2 * 2 * 64**3, False)


def test_a_measurement_that_runs_until_the_exit_is_kept(run):
    source = """
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        model(torch.ones(64, 64)).sum().backward()
        optimizer.step()
    with torch.no_grad():
        model(torch.ones(64, 64))
    """
    record, report = run(source, *COSTS)
    assert row_of(record, "model (eval)").flops == 2 * 64**3 and "dropped" not in report


def test_a_job_that_accumulates_more_batches_later_is_measured_again(run):
    source = """
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(12):
        for _ in range(1 if step < 6 else 4):
            model(torch.ones(64, 64)).sum().backward()
        optimizer.step()
    """
    work = run(source, *COSTS)[0].costs.step
    assert work.flops == 2.5 * 2 * 2 * 64**3 and work.is_estimate


def test_a_model_that_takes_the_name_of_an_earlier_one_is_measured_too(run):
    source = """
    for width in (16, 4096):
        model = torch.nn.Linear(256, width)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(6):
            model(torch.ones(256, 256)).sum().backward()
            optimizer.step()
    """
    record, report = run(source, *COSTS)
    assert "Calls differ in their work" in report and record.costs.step.mfu is None
    assert record.costs.memory.peak.size > 12 * MIB and not record.costs.memory.margin


def test_a_job_that_unfreezes_a_layer_is_measured_again(run):
    source = """
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 1))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(12):
        model[0].requires_grad_(step >= 5)
        model(torch.ones(2048, 1024)).sum().backward()
        optimizer.step()
    """
    record, _ = run(source, *COSTS)
    assert row_of(record, "backward", "model (backward)", "0 (backward)").flops == 2 * 2048 * 1024**2
    assert record.costs.step.is_estimate and record.costs.step.mfu is None
    memory = record.costs.memory
    assert (memory.step, memory.margin) == (7, 0) and memory.peak.size > 40 * MIB
