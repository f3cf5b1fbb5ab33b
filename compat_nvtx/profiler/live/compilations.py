"""Record recompilations, late compilations, graph breaks and fallbacks, using the audit's watchers."""

import time
import traceback
from types import CodeType

from ...compiler.observe.attempts import Attempt, AttemptWatcher, Site
from ...compiler.observe.messages import short_guard, short_reason
from ...internals.places import is_framework_file, short_file
from ...util.blanking import blanked_message
from ..record.costs import Source
from ..record.incidents import CompilerEvent
from .line_texts import text_if_unedited
from .session import sessions


def watch() -> None:
    """Patch Dynamo to report each attempt to compile a frame. ``loss`` is the warning if a patch fails."""
    for patch in AttemptWatcher(_note).patches(
        stage="run", loss="the report will lack what the compiler did"
    ):
        patch.install()


def _note(attempt: Attempt) -> None:
    session, seconds = sessions.current, time.perf_counter() - attempt.began
    step, function = session.clock.step, _site_of(attempt.code)
    if attempt.failed_guard is not None:
        guard = blanked_message(short_guard(attempt.failed_guard))
        session.add_compiler_event(CompilerEvent("compilation", step, _source_at(function), guard, seconds))
    elif step > 0 and attempt.has_compiled:
        session.add_compiler_event(CompilerEvent("compilation", step, _source_at(function), "", seconds))
    if (obstacle := attempt.obstacle) is not None and not attempt.has_crashed:
        site = next(
            (each for each in reversed(obstacle.stack) if not is_framework_file(each.filename)), function
        )
        cause = blanked_message(short_reason(obstacle.reason))
        if not is_framework_file(site.filename):
            event = CompilerEvent(
                "fallback" if attempt.fell_back else "graph break", step, _source_at(site), cause, 0
            )
            session.add_compiler_event(event)


def _site_of(code: CodeType) -> Site:
    """Return where the compiled function starts or, for one of torch's own, the line that has called it."""
    own = Site(code.co_filename, code.co_firstlineno)
    if not is_framework_file(own.filename):
        return own
    callers = (Site(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return next((each for each in callers if not is_framework_file(each.filename)), own)


def _source_at(site: Site) -> Source:
    text = text_if_unedited(site.filename, site.lineno)
    return Source(f"{short_file(site.filename)}:{site.lineno}", text)
