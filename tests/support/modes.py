"""A pytest plugin that runs a test in each of its ``modes``: with ranges on, off, or timed.

The choice is made at import, so each mode but this run's own has a process, which runs its tests one at a
time and sends their reports back. Each is then a result of its own, such as ``test_name[off]``.

The tests of a GPU always get such a process. The simulated GPU must be preloaded into it, and a real one can
hang it. Those marked ``gpu`` take a real board if there is one, and those marked ``simulated`` never do.
"""

import functools
import json
import math
import os
import re
import select
import signal
import subprocess
import sys
import time

import pytest
from _pytest.runner import runtestprotocol

from support.simulated_gpu import building

VARIABLES = {
    "on": {"ENABLE_NVTX_DECORATOR": "1", "COMPAT_NVTX_TIMING": "0"},
    "off": {"ENABLE_NVTX_DECORATOR": "0", "COMPAT_NVTX_TIMING": "0"},
    "timed": {"ENABLE_NVTX_DECORATOR": "0", "COMPAT_NVTX_TIMING": "1"},
}
_SERVES = os.environ.pop("TESTS_SERVE_MODE", None)
# A run whose switch is set, as in tox, keeps to that side. On is the side with the most to go wrong.
_SIDE = None if _SERVES else os.environ.get("TESTS_SIDE", os.environ.get("ENABLE_NVTX_DECORATOR"))
MODES = {"0": ["off"], "1": ["on", "timed"]}.get(_SIDE, list(VARIABLES))
MODE = _SERVES or MODES[0]
os.environ.update(VARIABLES[MODE], TESTS_SIDE=_SIDE or "both")
SECONDS_FOR_A_GPU_TEST, SECONDS_ON_A_REAL_BOARD = 240, 540
_began = time.monotonic()


@functools.cache
def has_a_real_gpu():
    import torch

    return "simulated_gpu" not in os.environ.get("LD_PRELOAD", "") and torch.cuda.is_available()


def gpu_of(item):
    """ "real", "simulated" or "missing", or None if the test needs no GPU."""
    names = {marker.name for marker in item.iter_markers()}
    if names.isdisjoint({"gpu", "simulated"}):
        return None
    if "simulated" not in names and has_a_real_gpu():
        return "real"
    return "simulated" if building.CAN_BUILD and "real_gpu" not in names else "missing"


@pytest.fixture
def mode(request):
    return getattr(request, "param", MODE)


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("modes"):
        metafunc.fixturenames.append("mode")
        metafunc.parametrize("mode", marker.args, indirect=True)


def _mode_of(item):
    return item.callspec.params["mode"] if item.get_closest_marker("modes") else MODE


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if _mode_of(item) not in MODES])
    items[:] = [item for item in items if _mode_of(item) in MODES]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests share what they have compiled, and another mode's their process. Each has one worker."""
    from xdist.scheduler import LoadFileScheduling

    class ByModeOrFile(LoadFileScheduling):
        def _split_scope(self, nodeid):
            named = re.search(r"[\[-](on|off|timed)[\]-]", nodeid)
            is_of_another_mode = named and named[1] != MODE and "gpu/" not in nodeid
            return named[1] if is_of_another_mode else super()._split_scope(nodeid)

    is_chosen = any(each.startswith("--dist") for each in config.invocation_params.args)
    return None if is_chosen else ByModeOrFile(config, log)


@functools.cache
def _server(config, mode, gpu):
    reading, writing = os.pipe()
    variables = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    if gpu == "simulated":
        variables |= building.variables()
    server = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"--tb={config.option.tbstyle}",
            *config.args,
        ],
        env={**variables, "TESTS_SERVE_MODE": mode, "TESTS_REPORT_TO": str(writing)},
        cwd=config.invocation_params.dir,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[writing],
        text=True,
        start_new_session=gpu is not None,  # so that the jobs of a stuck test can be ended with it
    )
    os.close(writing)
    reports = open(reading, encoding="utf-8")
    config.add_cleanup(lambda: (server.communicate(), reports.close()))
    return server, reports


def _seconds_for(gpu):
    if gpu == "real":
        return min(SECONDS_FOR_A_GPU_TEST / 2, _began + SECONDS_ON_A_REAL_BOARD - time.monotonic())
    return SECONDS_FOR_A_GPU_TEST if gpu else math.inf


def _reports_from_its_process(item, gpu):
    def failure(why):
        return [pytest.TestReport(item.nodeid, item.location, {}, "failed", why, "call")]

    if (seconds := _seconds_for(gpu)) <= 0:
        return failure("not run, since the time for all tests on a real board is over")
    server, reports = _server(item.config, _mode_of(item), gpu)
    print(item.nodeid, file=server.stdin, flush=True)
    if gpu and not select.select([reports], [], [], seconds)[0]:
        os.killpg(server.pid, signal.SIGABRT)  # at which pytest prints the stacks of its threads
        _server.cache_clear()
        return failure(f"it took more than {seconds:.0f} s")
    if not (line := reports.readline()):
        _server.cache_clear()
        return failure("its process died")
    return [
        item.ihook.pytest_report_from_serializable(config=item.config, data=each) for each in json.loads(line)
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    gpu = gpu_of(item)
    if gpu == "missing" or (gpu is None and _mode_of(item) == MODE):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in _reports_from_its_process(item, gpu):
        report.longrepr = tuple(report.longrepr) if isinstance(report.longrepr, list) else report.longrepr
        item.ihook.pytest_runtest_logreport(report=report)
        if gpu == "real" and (report.when == "call" or report.failed):  # a board's time may run out
            print(f"\n{report.outcome}: {report.nodeid} {report.longreprtext}", flush=True)
    item.session._setupstate.teardown_exact(nextitem)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if not _SERVES:
        return None
    items, config = {item.nodeid: item for item in session.items}, session.config
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        config.pluginmanager.getplugin("capturemanager").suspend_global_capture(in_=True)
        requests = os.fdopen(os.dup(0), encoding="utf-8")
    with requests, open(int(os.environ["TESTS_REPORT_TO"]), "w", encoding="utf-8") as replies:
        for line in requests:
            reports = runtestprotocol(items[line.rstrip("\n")], log=False)
            found = [
                config.hook.pytest_report_to_serializable(config=config, report=each) for each in reports
            ]
            print(json.dumps(found), file=replies, flush=True)
    return True
