"""The registry: whatever a hook does, the function that it wraps runs once and gives its own result."""

import importlib.util
import sys

import pytest

from compat_nvtx.internals.patches import Instead, around, installed, temporarily
from support.program_files import programs_beside

PROGRAMS = programs_beside(__file__)


@pytest.fixture
def library(monkeypatch):
    spec = importlib.util.spec_from_file_location("library", PROGRAMS / "library.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "library", module)
    return module


def patched(hook, name="function"):
    return temporarily(around(f"library:{name}", purpose="a test", cause="a test", stage="the test")(hook))


def fails_at_once(x):
    raise KeyError


def fails_before(x):
    raise KeyError
    yield


def fails_after(x):
    yield
    raise KeyError


def knows_other_arguments(x, y):
    yield


@pytest.mark.parametrize("hook", [fails_at_once, fails_before, fails_after, knows_other_arguments])
def test_a_hook_that_fails(hook, library, warned):
    with patched(hook):
        assert [library.function(1), library.function(2)] == library.calls == [1, 2]
    (warning,) = warned()
    assert "not as expected for the test" in warning


def swallows(x):
    try:
        yield
    except Exception:
        return Instead(None)


def fails_in_cleanup(x):
    try:
        yield
    finally:
        raise KeyError


@pytest.mark.parametrize("error", [ValueError(), StopIteration(), KeyboardInterrupt()])
@pytest.mark.parametrize("hook", [swallows, fails_in_cleanup])
def test_the_functions_own_error_passes(hook, error, library, warned):
    def raises():
        raise error

    with patched(hook), pytest.raises(type(error)) as caught:
        library.function(raises)
    assert caught.value is error and len(library.calls) == 1 and len(warned()) == (hook is fails_in_cleanup)


def test_a_hook_can_change_the_result_or_answer_alone(library):
    def doubles(x):
        return Instead(0) if x < 0 else Instead(2 * (yield))

    with patched(doubles):
        assert (library.function(-1), library.function(3), library.calls) == (0, 6, [3])


@pytest.mark.parametrize("name", ["function", "Base.method", "Base.static", "Derived.method"])
def test_undoing_leaves_no_trace(name, library):
    def state():
        return [dict(vars(each)) for each in (library, library.Base, library.Derived)], installed()

    before = state()
    with patched(lambda *args: None, name):
        assert state() != before and installed()[-1].purpose == "a test"
        assert library.Derived().method() == library.Derived().static(1) == 1
    assert state() == before


def test_undoing_under_somebody_elses_patch(library):
    with patched(lambda x: Instead("ours")):
        ours = library.function
        library.function = lambda x: ours(x) + "!"
    assert library.function("plain") == "plain!"


def test_a_target_that_is_gone(library, warned):
    with patched(lambda: None, "Base.renamed"):
        assert "renamed" in warned()[0] and not hasattr(library.Base, "renamed")


def test_a_patch_waits_for_the_import(tmp_path, monkeypatch):
    (tmp_path / "later.py").write_text("def function(): return 'theirs'")
    monkeypatch.syspath_prepend(tmp_path)
    with temporarily(
        around("later:function", purpose="a test", cause="a test", stage="the test")(lambda: Instead("ours"))
    ):
        from later import function

        assert function() == "ours"
    assert function() == sys.modules.pop("later").function() == "theirs"
