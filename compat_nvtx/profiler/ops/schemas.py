"""Look up the schemas of torch's ops: in torch if that is loaded, and otherwise in a table that we ship.

So a trace is read without importing torch. ``python -m compat_nvtx.profiler.ops.schemas`` writes the table
anew, from the installed torch, which should be the newest CUDA build.
"""

import functools
import gzip
import json
import re
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

TABLE = Path(__file__).with_name("schemas.json.gz")
TORCHS_OWN = {"aten", "prims", "inductor", "c10d", "c10d_functional", "_c10d_functional", "_dtensor", "fsdp"}


class Parameter(NamedTuple):
    name: str
    type: str
    alias: Literal["", "view", "written"]
    is_out: bool


class Schema(NamedTuple):
    """One overload of an op."""

    name: str
    parameters: tuple[Parameter, ...]
    returns_a_new_tensor: bool
    is_composite: bool
    """A composite op such as ``linear`` only calls other ops, except on the devices in ``own_kernels``."""
    own_kernels: tuple[str, ...]
    is_pointwise: bool


def has_torch() -> bool:
    return "torch" in sys.modules


@functools.lru_cache(4096)
def overloads_of(name: str) -> tuple[Schema, ...]:
    """Return the overloads that the dispatcher knows, or an empty tuple if the name is not an op."""
    if not re.fullmatch(r"\w+::\w+", name, re.ASCII):
        return ()
    if has_torch():
        return from_torch(name)
    return from_the_table(name)


def from_the_table(name: str) -> tuple[Schema, ...]:
    return tuple(
        Schema(
            name,
            tuple(Parameter(*each) for each in parameters),
            is_new,
            is_composite,
            tuple(own),
            is_pointwise,
        )
        for parameters, is_new, is_composite, own, is_pointwise in _table().get(name, ())
    )


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(gzip.decompress(TABLE.read_bytes()))
    return table


def torchs_schemas(name: str) -> list[Any]:
    import torch

    return list(torch._C._jit_get_schemas_for_operator(name))


def from_torch(name: str) -> tuple[Schema, ...]:
    import torch

    from ...internals.op_kinds import is_pointwise

    found = []
    for schema in torchs_schemas(name):
        full_name = ".".join(filter(None, (schema.name, schema.overload_name)))
        if torch._C._dispatch_has_kernel(full_name):
            has: Any = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name)
            found.append(
                Schema(
                    name,
                    parameters=tuple(map(_parameter, schema.arguments)),
                    returns_a_new_tensor=any(
                        str(each.type) == "Tensor" and not each.alias_info for each in schema.returns
                    ),
                    is_composite=has("CompositeImplicitAutograd"),
                    own_kernels=tuple(device for device in ("cpu", "cuda") if has(device.upper())),
                    is_pointwise=is_pointwise(name),
                )
            )
    return tuple(found)


def _parameter(argument: Any) -> Parameter:
    if argument.alias_info is None:
        return Parameter(argument.name, str(argument.type), "", argument.is_out)
    alias: Literal["view", "written"] = "written" if argument.alias_info.is_write else "view"
    return Parameter(argument.name, str(argument.type), alias, argument.is_out)


def is_pointwise(name: str) -> bool:
    return any(schema.is_pointwise for schema in overloads_of(name))


def _write_the_table() -> None:
    import torch
    import torch._inductor.inductor_prims

    names = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    table = {
        name: [schema[1:] for schema in from_torch(name)]
        for name in sorted(names)
        if name.partition("::")[0] in TORCHS_OWN
    }
    TABLE.write_bytes(gzip.compress(json.dumps(table).encode(), mtime=0))


if __name__ == "__main__":
    _write_the_table()
