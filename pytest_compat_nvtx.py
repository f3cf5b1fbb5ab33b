"""The pytest plugin of compat_nvtx, which adds the mark ``no_graph_breaks`` and ``--update-audit-baselines``.

pytest loads this into every run where the package is installed. It lives outside the package, since importing
the package would read its environment variables before a ``conftest.py`` could set them. It imports the
package, and with that torch, only when a marked test runs. Its hook wrappers use the older style, which
pytest 7 accepts too.
"""

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest

_AUDIT, _FINDINGS = "compat_nvtx_audit", "compat_nvtx_findings"


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("compat_nvtx").addoption(
        "--update-audit-baselines",
        action="store_true",
        help="write the findings of each test that is marked no_graph_breaks to its baseline",
    )


def pytest_configure(config: Any) -> None:
    """Register the mark, and the baseline writer if this is the main process of an updating run."""
    config.addinivalue_line(
        "markers",
        "no_graph_breaks(baseline=None, max_recompiles=None, breaks_only=False): fail the test if what it"
        " compiles has a graph break or falls back to eager, or if it compiles nothing",
    )
    is_a_worker_of_xdist = hasattr(config, "workerinput")
    if config.getoption("update_audit_baselines") and not is_a_worker_of_xdist:
        config.pluginmanager.register(_BaselineWriter())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, Any, None]:
    """Run a marked test under the audit, and fail it if the test passes but the audit does not."""
    if (marker := item.get_closest_marker("no_graph_breaks")) is None:
        yield
        return
    from compat_nvtx.audit.marked_tests import MarkedTest

    updates = item.config.getoption("update_audit_baselines")
    audit = MarkedTest(item.path.parent, marker.args, marker.kwargs, updates)
    setattr(item, _AUDIT, audit)
    with audit.watching():
        outcome = yield
    if outcome.excinfo is None and (failure := audit.failure()) is not None:
        error = pytest.fail.Exception(failure, pytrace=False)
        if not hasattr(outcome, "force_exception"):  # before pluggy 1.1
            raise error
        outcome.force_exception(error)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    """Attach the findings to the test's report, and show the audit's text if the test itself raised."""
    report = (yield).get_result()
    if call.when == "call" and (audit := vars(item).pop(_AUDIT, None)) is not None and not report.skipped:
        setattr(report, _FINDINGS, audit.for_the_baseline(has_passed=report.passed))
        if report.failed and not call.excinfo.errisinstance(pytest.fail.Exception):
            report.sections.append(("graph-break audit", audit.text()))


class _BaselineWriter:
    """Writes each baseline once, at the end and in the main process, since several tests can share one."""

    def __init__(self) -> None:
        self._findings = defaultdict[str, list[Any]](list)
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: Any) -> None:
        if found := getattr(report, _FINDINGS, None):
            path, findings = found
            self._findings[path].append(findings)

    def pytest_sessionfinish(self, session: Any) -> None:
        for path, findings in sorted(self._findings.items()):
            from compat_nvtx.audit.marked_tests import update_baseline

            is_written, line = update_baseline(path, findings)
            self._lines.append(line)
            if not is_written:
                session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._lines or ["No baseline was written, since no marked test that ran names one."]:
            terminalreporter.write_line(line)
