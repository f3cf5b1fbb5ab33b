"""Validate the options of a dry run, since Torch-TensorRT silently ignores a misspelt one."""

import dataclasses
import difflib
import importlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...compiler.backends.tensorrt import PACKAGE
from ...util.errors import InputError

_DRY_RUN = {"dryrun": True, "pass_through_build_failures": True}
_OTHER_OPTIONS = ("truncate_long_and_double", "custom_engine_cache", "engine_cache_dir", "engine_cache_size")
_OF_OLDER_RELEASES = ("enabled_precisions", "use_explicit_typing", "use_python_runtime", "debug")
_SHORT_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def dry_run_options(options: Mapping[str, Any], warn: Callable[[str], object]) -> dict[str, Any]:
    """Validate the user's options, and return them with those added that make the compilation a dry run."""
    fields = dataclasses.fields(importlib.import_module(f"{PACKAGE}._settings").CompilationSettings)
    defaults = {field.name: field.default for field in fields} | dict.fromkeys(_OTHER_OPTIONS)
    checked = {}
    for name, value in options.items():
        if name in _DRY_RUN and not value:
            raise InputError(f"the audit builds no engine, so the option {name} cannot be turned off")
        if name in defaults:
            checked[name] = _checked(name, value, defaults[name])
        elif name in _OF_OLDER_RELEASES:
            warn(f"This release of Torch-TensorRT has no option {name}, and ignores it.")
        else:
            close = "".join(
                f"; did you mean {each}?" for each in difflib.get_close_matches(name, defaults, 1)
            )
            raise InputError(f"Torch-TensorRT has no option {name!r}{close}")
    return checked | _DRY_RUN


def _checked(name: str, value: Any, default: Any) -> Any:
    """Convert an option's value, which may be text from the command line, to what Torch-TensorRT expects."""
    if name.endswith("_precision_type"):
        return _dtype(value)
    if name.endswith(("_precisions", "_ops", "_modules", "_nodes")):
        items = [each.strip() for each in value.split(",")] if isinstance(value, str) else value
        if not isinstance(items, list | tuple | set | frozenset):
            items = [items]
        if name.endswith("_precisions"):
            return set(map(_dtype, items))
        return {_op(each) if name == "torch_executed_ops" else each for each in items}
    if type(default) in (int, bool) and not isinstance(value, int):
        expected = "True or False" if type(default) is bool else "a whole number"
        raise InputError(f"the option {name} must be {expected}, not {value!r}")
    return value


def _dtype(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = value.removeprefix("torch.")
    if not isinstance(found := getattr(torch, _SHORT_TYPES.get(name, name), None), torch.dtype):
        raise InputError(f"{value!r} is no precision; give one such as fp16, bf16 or int8")
    return found


def _op(value: Any) -> Any:
    """Return an op's full ``torch.ops`` name, which is the only spelling that Torch-TensorRT matches."""
    value = str(value) if hasattr(value, "overloads") else value
    if not isinstance(value, str) or value.startswith("_operator."):
        return value
    name = value.removeprefix("torch.ops.")
    try:
        operator.attrgetter(f"{name}._schema")(torch.ops)
    except (AttributeError, RuntimeError):
        raise InputError(f"{value!r} is no op; give its overload too, as in aten.relu.default") from None
    return f"torch.ops.{name}"
