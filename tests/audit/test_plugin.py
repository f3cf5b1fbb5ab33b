"""The pytest plugin, in runs of pytest of their own."""

import json
import re
import shutil

import pytest

from support import processes

pytestmark = [pytest.mark.fresh, pytest.mark.modes("off")]


def run_pytest(folder, *options, status):
    words = "-m", "pytest", "-rA", "--strict-markers", "-p", "no:cacheprovider", *options
    return processes.run(*words, cwd=folder, status=status, from_scratch=True).stdout


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tests").mkdir()
    shutil.copy(
        processes.TESTS / "scenarios" / "audited" / "marked.py", tmp_path / "tests" / "test_marked.py"
    )
    return tmp_path


def test_a_marked_test_fails_as_the_audit_would(project):
    shown = run_pytest(project, status=1)
    assert re.findall(r"^PASSED \S+::test_(\w+)", shown, re.M) == ["unmarked", "clean"]
    assert "5 failed, 2 passed, 1 skipped" in shown
    for words in (
        "FAIL: graph breaks: 1",
        "in first",
        "FAIL: nothing compiled",
        "only the keywords",
        "does not exist",
    ):
        assert words in shown


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["one process", "xdist"])
def test_tests_that_share_a_baseline_write_it_together(project, options):
    assert "wrote " in run_pytest(project, "-k", "baseline", "--update-audit-baselines", *options, status=0)
    stored = json.loads((project / "tests" / "known" / "breaks.json").read_text())
    assert [each["function"] for each in stored["breaks"]] == ["first", "second"]
    assert "2 passed" in run_pytest(project, "-k", "baseline", status=0)


def test_an_update_overwrites_no_other_file(project):
    (project / "tests" / "known").mkdir()
    (path := project / "tests" / "known" / "breaks.json").write_text("{}")
    assert "another kind" in run_pytest(project, "-k", "baseline", "--update-audit-baselines", status=1)
    assert path.read_text() == "{}"


@pytest.mark.models
@pytest.mark.modes("on", "off")
def test_the_example_library_passes(tmp_path):
    shutil.copytree(processes.ROOT / "examples" / "library", tmp_path, dirs_exist_ok=True)
    assert "3 passed" in run_pytest(tmp_path, status=0)
