"""Recognise profiling code in the user's source, and generate a compile-safe replacement for it."""

import ast
import copy
import enum
import inspect
import re
from typing import Any

from ..internals.nvtx_bindings import NATIVE_MODULE
from .home_made import only_profiles
from .source import UNKNOWN

_MARKERS = {
    "push_range": "range_push",
    "pop_range": "range_pop",
    "start_range": "range_start",
    "end_range": "range_end",
}
_NATIVE = {
    "rangePushA": "range_push",
    "rangePop": "range_pop",
    "rangeStartA": "range_start",
    "rangeEnd": "range_end",
    "markA": "mark",
}
_RANGES = ("range", "annotate", "NVTXRangeDecorator", "NullContextDecoratorCompat", "nullcontext_decorator")
_PROFILING_WORDS = re.compile(
    r"nvtx|profil|record_function|timer|timing|timed\b|stopwatch",
    re.IGNORECASE,
)
_TIMER_CALL = re.compile(
    r"(.*\.)?(perf_counter(_ns)?|elapsed_time|cuda\.Event|cuda\.synchronize|datetime\.now)|time\.\w*(time|monotonic)\w*"
)


class ProfilingKind(enum.Enum):
    """The kinds of profiling code that the audit recognises. ``OURS`` is a call of this library."""

    OURS = enum.auto()
    NVTX = enum.auto()
    TIMER = enum.auto()
    HOME_MADE = enum.auto()
    """A user-defined context manager or decorator that is known to do nothing but profile."""
    BY_ITS_NAME = enum.auto()
    """A context manager or decorator that cannot be resolved, but whose name suggests profiling."""


def _callee(node: ast.expr) -> str:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node)


def _origin(target: Any) -> tuple[str, str]:
    """Return the module and the name that ``target`` was defined with."""
    named = target if inspect.isroutine(target) or inspect.isclass(target) else type(target)
    return getattr(named, "__module__", None) or "", getattr(named, "__name__", "")


def kind_of(node: ast.expr, target: Any) -> ProfilingKind | None:
    """Classify a call, context manager or decorator. ``target`` is the object that ``node`` names."""
    module, name = _origin(target)
    text = _callee(node)
    if module == NATIVE_MODULE or ("_nvtx." in text and text.rpartition(".")[2] in _NATIVE):
        return ProfilingKind.NVTX
    if module.partition(".")[0] == "compat_nvtx" or (
        target is UNKNOWN and text.endswith("NVTXRangeDecorator")
    ):
        return ProfilingKind.OURS
    if "nvtx" in module.split(".") or (target is UNKNOWN and "nvtx." in text):
        return ProfilingKind.NVTX
    if (module == "time" and name != "sleep") or _TIMER_CALL.fullmatch(text):
        return ProfilingKind.TIMER
    return None


def kind_of_context(node: ast.expr, target: Any) -> ProfilingKind | None:
    """Classify as ``kind_of`` does, and also recognise user-defined contexts that at most profile."""
    if kind := kind_of(node, target):
        return kind
    if _callee(node).rpartition(".")[2] == "mark_kernels" or _origin(target)[1] == "mark_kernels":
        return ProfilingKind.HOME_MADE
    if _origin(target)[0].partition(".")[0] in ("torch", "contextlib"):
        return None
    if target is UNKNOWN:
        return ProfilingKind.BY_ITS_NAME if _PROFILING_WORDS.search(_callee(node)) else None
    return (
        ProfilingKind.HOME_MADE if only_profiles(target, lambda *call: kind_of(*call) is not None) else None
    )


def is_range(node: ast.expr, target: Any) -> bool:
    """Return whether the node opens a named range, as opposed to a timer or a single push or pop."""
    kind = kind_of_context(node, target)
    return (
        kind is not None
        and kind is not ProfilingKind.TIMER
        and (
            kind is not ProfilingKind.NVTX
            or (_origin(target)[1] if target is not UNKNOWN else _callee(node).rpartition(".")[2]) in _RANGES
        )
    )


def range_name(node: ast.expr, target: Any, default: str | None = None) -> str:
    """Return the range's name if it is a literal, or else the source of the expression that computes it."""
    if not isinstance(node, ast.Call):
        return getattr(getattr(target, "label", None), "name", None) or default or ast.unparse(node)
    given = [*node.args, *(each.value for each in node.keywords if each.arg in ("msg", "message"))]
    if not given:
        return default or ast.unparse(node)
    return str(given[0].value) if isinstance(given[0], ast.Constant) else ast.unparse(given[0])


def formatted_values(node: ast.expr) -> list[ast.expr]:
    """Return the expressions that a call's first argument interpolates, if that is an f-string."""
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.JoinedStr):
        return [part.value for part in node.args[0].values if isinstance(part, ast.FormattedValue)]
    return []


def replacement(node: ast.expr, target: Any, kind: ProfilingKind, function: str) -> str:
    """Return the source of an expression that does the job of ``node`` and is safe to compile."""
    if kind is ProfilingKind.TIMER or not isinstance(node, ast.Call):
        return f"NVTXRangeDecorator({(function if kind is ProfilingKind.TIMER else ast.unparse(node))!r})"
    call = copy.deepcopy(node)
    written = _callee(node).rpartition(".")[2]
    name = written if target is UNKNOWN or written in _NATIVE else _origin(target)[1]
    if kind is ProfilingKind.HOME_MADE:
        call.args, call.keywords = call.args[:1] or [ast.Constant(function)], []
    elif name in ("annotate", "push_range", "start_range") or (name == "mark" and kind is ProfilingKind.NVTX):
        styles = zip(("color", "domain", "category", "payload"), call.args[1:], strict=False)
        call.args, call.keywords = call.args[:1], [*(ast.keyword(*style) for style in styles), *call.keywords]
    elif name == "pop_range":
        call.args, call.keywords = [], []
    if kind is not ProfilingKind.OURS:
        is_marker = kind is ProfilingKind.NVTX and name not in _RANGES
        call.func = ast.Name(
            f"compat_nvtx.{(_MARKERS | _NATIVE).get(name, name)}" if is_marker else "NVTXRangeDecorator"
        )
    if formatted_values(call) and len(call.args) == 1:
        call.args = [ast.Constant(_template(call.args[0])), *formatted_values(call)]
    return ast.unparse(call)


def _template(node: Any, *, escape: bool = True) -> str:
    """Convert an f-string's AST to a ``str.format`` template."""
    parts = []
    for part in node.values:
        if isinstance(part, ast.Constant):
            text = str(part.value)
            parts.append(text.replace("{", "{{").replace("}", "}}") if escape else text)
        else:
            conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
            plain = part.format_spec and all(
                isinstance(each, ast.Constant) for each in part.format_spec.values
            )
            parts.append(
                "{" + conversion + (f":{_template(part.format_spec, escape=False)}" if plain else "") + "}"
            )
    return "".join(parts)
