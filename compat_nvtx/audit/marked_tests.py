"""The audit of tests marked ``no_graph_breaks``. The pytest plugin imports this only when it needs it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..util.errors import InputError
from .baseline import why_it_is_no_baseline, write_baseline
from .report import Report, merged, report_from_dict
from .watching import watch

_KEYWORDS = ("baseline", "max_recompiles", "breaks_only")


class MarkedTest:
    """The audit of one test with the mark ``no_graph_breaks``.

    The pytest plugin runs the test inside ``watching``, and then asks ``failure`` whether to fail it. With
    ``--update-audit-baselines``, it also collects the findings from ``for_the_baseline``.
    """

    def __init__(
        self, folder: Path, args: Sequence[object], keywords: Mapping[str, Any], updates: bool
    ) -> None:
        """A baseline's path is taken relative to ``folder``, which is the folder of the test's file."""
        self._args, self._keywords = args, dict(keywords)
        given = self._keywords.pop("baseline", None)
        self._baseline = None if given is None else folder / given
        self._updates = updates and self._baseline is not None
        self._report: Report | None = None
        self._no_verdict: str | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Audit the block. If the audit cannot run, nothing is raised, and ``failure`` returns the reason."""
        with self._noting_errors(), contextlib.ExitStack() as stack:
            with self._noting_errors():
                if self._args or not set(self._keywords) <= set(_KEYWORDS):
                    raise InputError(f"no_graph_breaks takes only the keywords {', '.join(_KEYWORDS)}")
                baseline = None if self._updates else self._baseline
                self._report = stack.enter_context(watch(baseline=baseline, **self._keywords))
            yield

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._report, self._no_verdict = None, f"The audit has no verdict: {error}"

    def failure(self) -> str | None:
        """Return the text with which the test must fail, or None."""
        if self._report is None:
            return self._no_verdict
        is_accepted = why_it_is_no_baseline(self._report) is None if self._updates else self._report.ok
        return None if is_accepted else str(self._report)

    def text(self) -> str:
        return self._no_verdict or str(self._report)

    def for_the_baseline(self, *, has_passed: bool) -> tuple[str, dict[str, Any] | None] | None:
        """Return the baseline to update and this test's findings, as plain data that xdist can send."""
        if not self._updates:
            return None
        return str(self._baseline), self._report.to_dict() if has_passed and self._report else None


def update_baseline(path: str, findings: Sequence[dict[str, Any] | None]) -> tuple[bool, str]:
    """Write the merged findings of the tests that share a baseline. Return success and a message to print."""
    reports = [report_from_dict(each) for each in findings if each is not None]
    if len(reports) < len(findings):
        return False, f"{path} is left as it is, since one of its tests has failed"
    try:
        write_baseline(path, merged(reports))
    except InputError as error:
        return False, str(error)
    return True, f"wrote {path}"
