"""Turn Dynamo's compile attempts into deduplicated findings, each with the user's line and a cause."""

import ast
import dataclasses
import re
from collections.abc import Mapping
from types import CodeType
from typing import Any, NamedTuple

from ..compiler.observe.attempts import Attempt, Obstacle, Site
from ..compiler.observe.messages import hints, short_guard, short_reason
from . import profiling_code
from .paths import is_users, short_path
from .profiling_code import ProfilingKind
from .results import Break, Fallback, Recompile
from .source import Function, SourceFile
from .wrapped import function_behind

_RESUMED = re.compile(r"torch_dynamo_resume_in_(.*)_at_\d+")
_DISABLED = re.compile(r"torch\.(compiler|_dynamo)\.disable\(\)")
_OUR_GUARD = re.compile(r"compat_nvtx\.|_nvtx_(ranged|function|target|key)")
_IN_A_CONTEXT = "A graph break inside this context manager makes the whole function run eagerly"


class _Culprit(NamedTuple):
    """The profiling code that caused a finding: its line, its AST node and the object that the node names."""

    site: Site
    node: ast.expr
    target: Any
    kind: ProfilingKind


class Findings:
    """The graph breaks, eager fallbacks and recompiles that one process has had so far.

    ``Auditor`` passes each of Dynamo's attempts to compile a frame to ``add``. This class reads the user's
    source around the failure, to decide whether profiling code or the model caused it, and to suggest a
    replacement for profiling code.
    """

    def __init__(self) -> None:
        self._breaks: dict[Site, Break] = {}
        self._fallbacks: dict[tuple[str, str], Fallback] = {}
        self.recompiles: list[Recompile] = []
        self.warnings: dict[str, None] = {}
        self._files: dict[str, SourceFile] = {}
        self._seen_code: set[CodeType] = set()
        # A profiling decorator breaks the caller's graph, but we see it only when its function runs.
        self._decorated_calls: dict[Site, list[_Culprit]] = {}
        self._may_be_decorator: set[Site] = set()
        self._first_breaks: dict[Site, Site] = {}
        self._attempt: Attempt | None = None

    @property
    def breaks(self) -> list[Break]:
        """The graph breaks, one per line. A break caused by a profiling decorator is listed at its line."""
        found: dict[Site, Break] = {}
        for site, each in self._breaks.items():
            decorators = self._decorated_calls.get(site, ()) if site in self._may_be_decorator else ()
            for culprit in decorators:
                found.setdefault(culprit.site, self._break(culprit.site, each.reason, culprit, each.range))
            if not decorators:
                found.setdefault(site, each)
        return list(found.values())

    @property
    def fallbacks(self) -> list[Fallback]:
        return list(self._fallbacks.values())

    def add(self, attempt: Attempt) -> None:
        """Record the graph break, fallback or recompile of one compile attempt, if it had any."""
        self._attempt = attempt
        for filename, namespace in attempt.namespaces.items():
            if filename not in self._files and is_users(filename):
                self._files[filename] = SourceFile(filename, namespace)
        self._note_decorators(attempt)
        if attempt.obstacle:
            self._add_obstacle(attempt, attempt.obstacle)
        if attempt.failed_guard:
            self._add_recompile(attempt, attempt.failed_guard)
        self._attempt = None  # Keeping the attempt would keep the frame's tensors alive.

    def _file(self, site: Site) -> SourceFile:
        if site.filename not in self._files:
            self._files[site.filename] = SourceFile(site.filename, {})
        return self._files[site.filename]

    def _callers(self, attempt: Attempt) -> list[Site]:
        """Return the lines that called the frame.

        Bytecode that older torch releases generate reports the ``def`` line for a call that broke the graph,
        so that line is replaced by the line of the function's first break.
        """
        return [self._first_breaks.get(site, site) for site in attempt.callers]

    def _function(self, site: Site) -> str:
        known = self._file(site).function_name(site.lineno)
        code = self._attempt and self._attempt.code
        return known or (_RESUMED.sub(r"\1", code.co_name) if code else "?")

    def _resolve(self, site: Site, node: ast.expr) -> Any:
        """Return the object that ``node`` names, using the frame's locals if the line is in that function."""
        local_names: Mapping[str, Any] = {}
        if self._attempt and (start := _start(self._attempt.code)).filename == site.filename:
            local_names = self._attempt.locals if self._function(start) == self._function(site) else {}
        return self._file(site).resolve(node, local_names)

    def _first_culprit(self, site: Site, nodes: list[Any], classify: Any) -> _Culprit | None:
        """Return the first node that ``classify`` takes for profiling code other than this library's."""
        for node in nodes:
            kind = classify(node, target := self._resolve(site, node))
            if kind is not None and kind is not ProfilingKind.OURS:
                return _Culprit(site, node, target, kind)
        return None

    def _context_at(self, site: Site) -> _Culprit | None:
        """Return the profiling context manager or decorator on this line, if there is one."""
        return self._first_culprit(
            site, self._file(site).heads_at(site.lineno), profiling_code.kind_of_context
        )

    def _add_obstacle(self, attempt: Attempt, obstacle: Obstacle) -> None:
        """Record a graph break at the user's line, and a fallback if the frame then ran eagerly."""
        traced = obstacle.stack or [_start(attempt.code)]
        callers = self._callers(attempt)
        stack = [site for site in (*callers, *traced) if is_users(site.filename)] or traced[-1:]
        if not _RESUMED.fullmatch(attempt.code.co_name) and traced[0].filename == attempt.code.co_filename:
            self._first_breaks[_start(attempt.code)] = traced[0]
        reason = short_reason(obstacle.reason)
        # A break inside a user-defined profiling context is reported at the `with` that uses it.
        culprit = next(filter(None, map(self._context_at, stack)), None) or self._culprit_in_line(
            stack[-1], reason
        )
        site = culprit.site if culprit else stack[-1]
        enclosing = self._enclosing_ranges(stack[: stack.index(site) + 1])
        found = self._break(site, reason, culprit, enclosing)
        if culprit is None and _DISABLED.search(reason):
            found = dataclasses.replace(found, cause="deliberate", reason="torch.compiler.disable")
        elif culprit is None:
            found = dataclasses.replace(found, hints=hints(obstacle.reason))
        self._breaks.setdefault(site, found)
        if not culprit and re.search(
            "contextlib|nvtx|cython|ContextManager", obstacle.reason + str(traced[-3:]), re.IGNORECASE
        ):
            self._may_be_decorator.add(site)
        if attempt.under_context:
            if not self._blame_open_contexts(attempt.under_context) and not attempt.gave_up_because:
                reason = f"A graph break inside a context manager; the break: {found.reason}"
        if attempt.gave_up_because and (given_up := short_reason(attempt.gave_up_because)) != reason:
            reason = f"{given_up}; the break: {found.reason}"
        start = _start(attempt.code)
        if attempt.fell_back and (is_users(start.filename) or not is_users(site.filename)):
            function = self._function(start)
            self._fallbacks.setdefault((start.filename, function), Fallback(*start, function, reason))

    def _culprit_in_line(self, site: Site, reason: str) -> _Culprit | None:
        """Return the profiling call on this line, or the range whose f-string name broke the graph."""
        calls = self._file(site).calls_at(site.lineno)
        if culprit := self._first_culprit(site, calls, profiling_code.kind_of):
            return culprit
        if re.search("format|str", reason, re.IGNORECASE):
            for call in filter(profiling_code.formatted_values, calls):
                target = self._resolve(site, call)
                if profiling_code.kind_of(call, target):
                    return _Culprit(site, call, target, ProfilingKind.OURS)
        return None

    def _blame_open_contexts(self, obstacle: Obstacle) -> bool:
        """Record a break at each profiling ``with`` around the obstacle. Return whether there was any."""
        is_found = False
        for site in filter(lambda site: is_users(site.filename), obstacle.stack):
            for node in self._file(site).own_statements(site.lineno):
                if isinstance(node, ast.With) and (
                    culprit := self._context_at(Site(site.filename, node.lineno))
                ):
                    self._breaks.setdefault(
                        culprit.site, self._break(culprit.site, _IN_A_CONTEXT, culprit, None)
                    )
                    is_found = True
        return is_found

    def _break(self, site: Site, reason: str, culprit: _Culprit | None, enclosing: str | None) -> Break:
        found = Break(
            *site, self._function(site), self._file(site).line(site.lineno), reason, "model", range=enclosing
        )
        return (
            dataclasses.replace(found, cause="profiling", replacement=self._replacement(culprit))
            if culprit
            else found
        )

    def _replacement(self, culprit: _Culprit) -> str | None:
        """Return compile-safe code to suggest for the culprit, or None if replacing it might be unsafe."""
        file, site = self._file(culprit.site), culprit.site
        if culprit.kind is ProfilingKind.BY_ITS_NAME or file.binds_a_name(culprit.node):
            return None
        new = profiling_code.replacement(culprit.node, culprit.target, culprit.kind, self._function(site))
        if culprit.kind is ProfilingKind.TIMER:
            return f"with {new}:  # around the timed code; COMPAT_NVTX_TIMING=1 prints the times"
        old, line = ast.get_source_segment(file.text, culprit.node), file.line(site.lineno)
        return line.replace(old, new, 1) if old and old in line else new

    def _enclosing_ranges(self, stack: list[Site]) -> str | None:
        """Return the names of the ranges around these lines, outermost first and joined by ``/``."""
        names = []
        for site in dict.fromkeys(stack):
            for node in self._file(site).own_statements(site.lineno):
                heads: list[ast.expr] = []
                if isinstance(node, ast.With) and site.lineno >= node.body[0].lineno:
                    heads = [item.context_expr for item in node.items]
                elif isinstance(node, Function):
                    heads = node.decorator_list
                for head in heads:
                    if profiling_code.is_range(head, target := self._resolve(site, head)):
                        default = self._function(site) if isinstance(node, Function) else None
                        names.append(profiling_code.range_name(head, target, default))
        return "/".join(names) or None

    def _note_decorators(self, attempt: Attempt) -> None:
        """Remember the profiling decorators of the called functions, and warn about ``@nvtx.annotate``."""
        caller = next((site for site in reversed(self._callers(attempt)) if is_users(site.filename)), None)
        # Dynamo compiles the decorated function as its own frame, or inlines it into the wrapper's.
        for code in [attempt.code] if is_users(attempt.code.co_filename) else attempt.traced:
            if caller and is_users(code.co_filename):
                self._decorated_calls.setdefault(caller, []).extend(self._profiling_decorators(code))
        for code in attempt.traced.keys() - self._seen_code:
            self._seen_code.add(code)
            if is_users(code.co_filename) and "nvtx" in self._file(_start(code)).text:
                for culprit in self._profiling_decorators(code):
                    if getattr(culprit.target, "__name__", None) == "annotate":
                        place = f"{short_path(culprit.site.filename)}:{culprit.site.lineno}"
                        warning = f"{place}: @nvtx.annotate breaks the graph when a profiler is attached"
                        self.warnings[f"{warning}; use {self._replacement(culprit)}"] = None

    def _profiling_decorators(self, code: CodeType) -> list[_Culprit]:
        function = self._file(_start(code)).own_statements(code.co_firstlineno)[:1]
        sites = [
            Site(code.co_filename, each.lineno)
            for node in function
            for each in getattr(node, "decorator_list", ())
        ]
        return list(filter(None, map(self._context_at, sites)))

    def _add_recompile(self, attempt: Attempt, failed_guard: str) -> None:
        """Record a recompile, and blame profiling if the guard is ours or is on a range's f-string name."""
        guard = short_guard(failed_guard)
        words = set(re.findall(r"\w+", guard.partition("#")[0]))
        for code in sorted((attempt.traced or {attempt.code}), key=_start):
            start = _start(code)
            for function in (
                self._file(start).own_statements(start.lineno)[:1] if is_users(start.filename) else ()
            ):
                for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
                    names = {
                        re.findall(r"\w+", ast.unparse(value))[-1]
                        for value in profiling_code.formatted_values(call)
                    }
                    site = Site(start.filename, call.lineno)
                    if names & words and (
                        kind := profiling_code.kind_of_context(call, target := self._resolve(site, call))
                    ):
                        replacement = self._replacement(_Culprit(site, call, target, kind))
                        self.recompiles.append(
                            Recompile(*site, self._function(site), guard, "profiling", replacement)
                        )
                        return
        is_ours = _OUR_GUARD.search(guard.partition("#")[0])
        start = _start(function_behind(attempt.code, attempt.locals, attempt.traced))
        self.recompiles.append(
            Recompile(*start, self._function(start), guard, "profiling" if is_ours else "model")
        )


def _start(code: CodeType) -> Site:
    return Site(code.co_filename, code.co_firstlineno)
