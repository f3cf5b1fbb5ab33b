"""The measurements. run.py starts one process for each: ``cases.py RESULT CASE ROUNDS [ARGS]``.

A case returns, for each thing that it measures and each peer, a list with one number per round.
"""

import contextlib
import functools
import importlib
import json
import multiprocessing
import random
import sys
import tempfile
import timeit
from pathlib import Path

import models
import torch
from floor import timer_from_c
from peers import FROM_C, MODULES, NONE, NSYS, OURS, TORCH, nvtx, peers

import compat_nvtx
from compat_nvtx.bench import time_func
from compat_nvtx.bench.memory import PeakMemory


def interleaved(timers, rounds):
    """Each round runs every peer once, in a new order, so that drift and position favour none."""
    samples, order = {name: [] for name in timers}, random.Random(0)
    for _ in range(rounds + 1):
        for name in order.sample(list(timers), len(timers)):
            samples[name].append(timers[name]())
    return {name: times[1:] for name, times in samples.items()}


@torch.enable_grad()
def empty_ranges(rounds, *imports):
    for module in imports:
        importlib.import_module(module)

    def timer(statement, **names):
        loop = timeit.Timer(statement, setup="import gc; gc.enable()", globals=names)
        return lambda: loop.timeit(2000) / 2000

    def decorated(make):
        return make("a")(lambda: None) if make else lambda: None

    blocks = {
        name: timer('with make("a"): pass' if make else "pass", make=make) for name, make in peers().items()
    }
    if from_c := timer_from_c(2000):
        blocks[FROM_C] = from_c
    calls = {name: timer("call()", call=decorated(make)) for name, make in peers().items()}
    found = {"empty with": interleaved(blocks, rounds), "decorated call": interleaved(calls, rounds)}
    if {OURS, TORCH} <= set(peers()):
        # torch's range has no style, and takes its format as ours does.
        for kind, ours, theirs in (
            ("formatted", '"a {}", 1', '"a {}", 1'),
            ("styled", '"a", color="red"', '"a"'),
        ):
            timers = {
                name: timer(f"with make({arguments}): pass", make=peers()[name])
                for name, arguments in ((OURS, ours), (TORCH, theirs))
            }
            found[f"{kind} with"] = interleaved(timers, rounds)
    return found


def _steps(calls, rounds, iters):
    return interleaved(
        {name: functools.partial(time_func, call, 0, iters) for name, call in calls.items()}, rounds
    )


def steps(rounds, model_name):
    # The peers that break graphs share the model's inner frames, and must not use up each other's limit.
    torch._dynamo.config.cache_size_limit = 64
    eager, compiled = {}, {}
    for name, make in peers().items():
        model, x = models.build(model_name, make)
        eager[name] = functools.partial(model, x)
        compiled[name] = functools.partial(torch.compile(models.own_function(model)), x)
    iters = 1 if model_name == models.GPT else 5
    found = {"eager step": _steps(eager, rounds, iters), "compiled step": _steps(compiled, rounds, iters)}
    for name, call in compiled.items():
        with (nvtx.annotate if nvtx else torch.cuda.nvtx.range)(f"visible: {name}"):
            call()
    return found


def _with_counting(call, iters):
    """Timing counts the stamps of many calls at once, which a median of single calls would leave out."""
    # Importing timing makes idle ranges dearer, so only a process that has done that counts.
    timing = sys.modules.get("compat_nvtx.profiler.live.session")

    def timer():
        def calls():
            for _ in range(iters):
                call()
            if timing is not None:
                timing.sessions.current.catch_up()

        return time_func(calls, 0, 1) / iters

    return timer


def launch_bound(rounds):
    calls = {}
    for name, make in ((NONE, None), (OURS, compat_nvtx.NVTXRangeDecorator)):
        model, x = models.blocks_of_two(make)
        calls[name] = functools.partial(torch.compile(model, fullgraph=True), x)
    timers = {name: _with_counting(call, 64) for name, call in calls.items()}
    if from_c := timer_from_c(180):
        timers[FROM_C] = _with_counting(lambda: (calls[NONE](), from_c()), 64)
    return {"compiled step": interleaved(timers, rounds)}


def every_module(rounds, model_name, listening=contextlib.nullcontext):
    eager, timers = {}, {}
    for name, depth in ((NONE, 0), (MODULES, None)):
        model, x = models.build(model_name, None)
        if depth is None:
            models.give_classes_of_their_own(model)
        compat_nvtx.annotate_modules(model, depth)
        call = functools.partial(torch.compile(models.own_function(model)), x)
        iters = 1 if (model_name, models.DEVICE) == (models.GPT, "cpu") else 16
        timers[name] = _with_counting(call, iters)
        eager[name] = _with_counting(functools.partial(model, x), max(iters // 4, 1))
        call()
    with listening():
        return {"compiled step": interleaved(timers, rounds), "eager step": interleaved(eager, rounds // 2)}


def under_torchs_profiler(rounds, model_name):
    return every_module(rounds, model_name, torch.profiler.profile)


def training(rounds):
    """The ranges come and go on one model, so that both steps use the same memory."""
    model, x = models.build(models.GPT, None)

    @torch.enable_grad()
    def step():
        model(x).last_hidden_state.square().mean().backward()

    def annotated():
        with compat_nvtx.annotate_modules(model):
            return _with_counting(step, 1)()

    return {"eager training step": interleaved({NONE: _with_counting(step, 1), MODULES: annotated}, rounds)}


def _serve_steps(connection, is_bare, rounds):
    torch.set_num_threads(1)
    model, x = models.build(models.GPT, None)
    if not is_bare:
        importlib.import_module("compat_nvtx.timing").start()
        importlib.import_module("compat_nvtx.profiler.live.auto.watchers").activate()
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    batches = iter(torch.utils.data.DataLoader(x.expand(rounds + 1, -1)))

    def step():
        model(next(batches)).last_hidden_state.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    while connection.recv():
        connection.send(time_func(step, 0, 1))


def auto(rounds):
    """``--auto`` cannot be undone, so two processes take turns. They are spawned, as CUDA allows no fork."""
    processes, timers = multiprocessing.get_context("spawn"), {}
    for name in (NONE, MODULES):
        ours, theirs = processes.Pipe()
        processes.Process(target=_serve_steps, args=(theirs, name == NONE, rounds), daemon=True).start()
        timers[name] = lambda ours=ours: (ours.send(True), ours.recv())[1]
    return {"--auto, training step": interleaved(timers, rounds)}


def package(rounds):
    timers = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, make in ((NONE, None), (OURS, compat_nvtx.NVTXRangeDecorator)):
            function, x = models.blocks_of_two(make)
            module = type("Chain", (torch.nn.Module,), {"forward": staticmethod(function)})()
            path = torch._inductor.aoti_compile_and_package(
                torch.export.export(module, (x,)), package_path=f"{folder}/{len(timers)}.pt2"
            )
            call = functools.partial(torch._inductor.aoti_load_package(path), x)
            timers[name] = functools.partial(time_func, call, 0, 32)
        return {"AOTInductor": interleaved(timers, rounds)}


def traced_by_nsys(rounds, model_name):
    """It patches the whole process, so there is no twin beside it to compare its step with."""
    model, x = models.build(model_name, None)
    compiled = torch.compile(model)
    compiled(x)
    with nvtx.annotate(f"visible: {NSYS}"):
        compiled(x)
    return graphs(rounds, model_name, {NSYS: None})


def graphs(rounds, model_name, chosen=None):
    from compat_nvtx.audit import audit

    reports = {name: audit(*models.build(model_name, make)) for name, make in (chosen or peers()).items()}
    return {
        "graphs": {name: [report.graph_count] for name, report in reports.items()},
        "ops captured": {name: [report.captured_ops] for name, report in reports.items()},
    }


def _start_the_compiler():
    """What a process pays once, whatever it compiles: imports, and probing the C++ compiler."""
    torch.compile(lambda x: (x @ x).sin())(torch.ones(8, 8, device=models.DEVICE))


def compile_once(rounds, model_name, peer):
    """run.py gives this process empty caches."""
    model, x = models.build(model_name, peers()[peer])
    _start_the_compiler()
    return {"compile": {peer: [time_func(lambda: torch.compile(model)(x), 0, 1)]}}


def compile_every_module(rounds, peer, sharing):
    """run.py gives this process empty caches. With ``sharing``, all blocks are calls of one region."""
    model, x = models.build(models.GPT, None)
    if sharing:
        kind = type(model.h[0])
        kind.forward = torch.compiler.nested_compile_region(kind.forward)
    if peer == MODULES:
        compat_nvtx.annotate_modules(model)
    _start_the_compiler()
    return {"compile": {peer: [time_func(lambda: torch.compile(model, fullgraph=True)(x), 0, 1)]}}


def scaling(rounds):
    _start_the_compiler()
    torch._inductor.config.force_disable_caches = True
    found = {}
    for length in (10, 100, 1000):
        eager, compiled, compile_times = {}, {}, {NONE: [], OURS: []}
        for name in (NONE, OURS, OURS, NONE, NONE, OURS)[: 2 if rounds < 10 else 6]:
            model, x = models.chain(length, peers()[name])
            eager[name] = functools.partial(model, x)
            compiled[name] = functools.partial(torch.compile(model, fullgraph=True), x)
            compile_times[name].append(time_func(compiled[name], 0, 1))
        found[f"eager step, {length}"] = _steps(eager, rounds, 1000 // length)
        found[f"compiled step, {length}"] = _steps(compiled, rounds, 1000 // length)
        found[f"compile, {length}"] = compile_times
    return found


def audit_cost(rounds):
    from compat_nvtx.audit import audit

    model, x = models.build(models.GPT, compat_nvtx.NVTXRangeDecorator)
    return {
        models.GPT: _steps(
            {"explain": lambda: torch._dynamo.explain(model)(x), "audit": lambda: audit(model, x)}, rounds, 1
        )
    }


def memory(rounds):
    """Resident bytes after each tenth of ``rounds`` timed ranges, every one with a new name."""
    resident = []
    for tenth in range(10):
        peak = PeakMemory()
        for number in range(tenth * rounds // 10, (tenth + 1) * rounds // 10):
            with compat_nvtx.NVTXRangeDecorator("step {}", number):
                pass
        resident.append(peak.cpu_bytes())
    return {"resident bytes": {OURS: resident}}


if __name__ == "__main__":
    result, case, rounds, *arguments = sys.argv[1:]
    torch.set_num_threads(1)
    with torch.no_grad():
        Path(result).write_text(json.dumps(globals()[case](int(rounds), *arguments)))
