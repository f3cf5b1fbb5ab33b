"""Put back what running a model changes."""

import contextlib
import functools
import inspect
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

_MAX_DEPTH = 6


def _reachable(value: Any, found: dict[int, Any], depth: int = 0) -> None:
    """Collect the modules and tensors that a model, a function's closure and globals, or an input holds."""
    if id(value) in found or depth > _MAX_DEPTH or inspect.ismodule(value) or inspect.isclass(value):
        return
    found[id(value)] = value
    children: list[Any] = []
    if isinstance(value, torch.nn.Module):
        children, depth = (
            [*value.children(), *value.parameters(False), *value.buffers(False), *vars(value).values()],
            -1,
        )
        children = [child for child in children if isinstance(child, torch.nn.Module | torch.Tensor)]
    elif isinstance(value, list | tuple | dict):
        children = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, functools.partial):
        children = [value.func, value.args, value.keywords]
    elif inspect.ismethod(value):
        children = [value.__self__, value.__func__]
    elif inspect.isfunction(value):
        children = [value.__globals__.get(name) for name in value.__code__.co_names] + [value.__defaults__]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                children.append(cell.cell_contents)
    elif not isinstance(value, torch.Tensor):
        children = list(getattr(value, "__dict__", {}).values())
    for child in children:
        _reachable(child, found, depth + 1)


def _restorer(tensor: torch.Tensor) -> Any:
    data, grad = tensor.data, tensor.grad if tensor.is_leaf else None
    # On the CPU, so that an audit needs no spare GPU memory.
    saved = [(each, each.detach().to("cpu", copy=True)) for each in (data, grad) if each is not None]

    def restore() -> None:
        for each, copy in saved:
            if each.layout != torch.strided or each.shape != copy.shape or not torch.equal(each.cpu(), copy):
                each.data.copy_(copy)
        if tensor.is_leaf:
            if tensor.layout == torch.strided and not tensor.is_set_to(data):
                tensor.data = data
            tensor.grad = grad

    return restore


def _restore_module(module: torch.nn.Module, attributes: dict[str, Any], tables: list[Any]) -> None:
    vars(module).clear()
    vars(module).update(attributes)
    for table, content in tables:
        table.clear()
        table.update(content)


@contextlib.contextmanager
def preserved(*roots: object) -> Iterator[None]:
    """Weights, buffers, gradients and module attributes that ``roots`` reach, and the random state."""
    found: dict[int, Any] = {}
    _reachable(roots, found)
    with contextlib.ExitStack() as stack:
        for value in found.values():
            if isinstance(value, torch.Tensor):
                if (
                    type(value) in (torch.Tensor, torch.nn.Parameter)
                    and not value.is_meta
                    and not value.is_nested
                ):
                    stack.callback(torch.inference_mode(value.is_inference())(_restorer(value)))
            elif isinstance(value, torch.nn.Module) and not isinstance(
                value, torch.nn.modules.lazy.LazyModuleMixin
            ):
                tables = [(table, table.copy()) for table in vars(value).values() if isinstance(table, dict)]
                stack.callback(_restore_module, value, vars(value).copy(), tables)
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
        stack.enter_context(torch.random.fork_rng(devices))
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield
