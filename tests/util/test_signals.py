"""What a signal's handler raises reaches the program, wherever in our code it is raised."""

import ast
import functools
import re
import signal
from pathlib import Path

import pytest

import compat_nvtx
from compat_nvtx.util import signals
from support import processes

PACKAGE = Path(compat_nvtx.__file__).parent
# These run in processes of our own, or only once, at import.
NOT_IN_A_JOB = re.compile(
    r"audit/|bench/|check/|cli/|compiler/observe/|launcher/supervising|settings|cpu_probe"
)
BROAD = {"BaseException", "Exception", "OSError", "RuntimeError", "ValueError"}
PASSES_IT_ON = re.compile(
    r"reraise_from_handler\(|warn_of_lost_feature\(|\.fail\(|warn_of_failure\(|^raise$|_pass_error\(", re.M
)
RUNS_WHERE_ERRORS_ARE_DROPPED = re.compile(r"def __del__|weakref\.(finalize|Weak(Key|Value|Set))|WeakKeyDict")


def swallowing(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ExceptHandler):
            is_broad = node.type is None or BROAD & set(re.findall(r"\w+", ast.unparse(node.type)))
            if is_broad and not PASSES_IT_ON.search("\n".join(map(ast.unparse, node.body))):
                found.append(node.lineno)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress"):
            found += [node.lineno for each in node.args if ast.unparse(each) in BROAD]
    return found


def test_no_code_that_runs_in_a_job_can_swallow_an_exception():
    for path in PACKAGE.rglob("*.py"):
        name, source = path.relative_to(PACKAGE).as_posix(), path.read_text(encoding="utf-8")
        if (
            not NOT_IN_A_JOB.search(name) and name != "ranges/wrappers.py"
        ):  # which hands errors to a generator
            assert not swallowing(source), name
        assert not RUNS_WHERE_ERRORS_ARE_DROPPED.search(source), name


@pytest.mark.parametrize(
    "code", ["try: f()\nexcept (KeyError, OSError): pass", "with suppress(Exception): f()"]
)
def test_the_check_finds_code_that_swallows(code):
    assert swallowing(code)


def plain(number, frame):
    del number, frame
    raise TimeoutError


def restoring(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


class Timeout:
    def __call__(self, number, frame):
        del frame
        raise TimeoutError


@pytest.fixture
def handle():
    before = signal.getsignal(signal.SIGUSR1)
    yield functools.partial(signal.signal, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(
    "handler", [plain, restoring, Timeout(), Timeout().__call__, functools.partial(plain)]
)
def test_a_handlers_exception_is_told_from_others(handler, handle):
    handle(handler)
    with pytest.raises(TimeoutError), signals.ignoring(OSError):
        signal.raise_signal(signal.SIGUSR1)
    with signals.ignoring(OSError):
        open("")


def test_a_postponed_signal_comes_after_the_block(handle):
    order = []
    handle(lambda *_: order.append("handler"))
    with signals.postponed() as arrived:
        signal.raise_signal(signal.SIGUSR1)
        order.append("block")
    assert order == ["block", "handler"] and arrived == [signal.SIGUSR1]


@pytest.mark.fresh
@pytest.mark.parametrize("measuring", ["times", "costs"])
def test_a_signal_at_any_moment_does_what_it_does_under_python(measuring, tmp_path):
    job = processes.TESTS / "scenarios" / "jobs" / "interrupted.py"
    done = processes.command("run", "--auto", job, "300", measuring, cwd=tmp_path, warns=True)
    assert "internals" not in done.stderr
    found = re.fullmatch(r"delivered (\d+), lost \[\]\n", done.stdout)
    assert found and int(found[1]) > 200, done.stdout + done.stderr
