"""Which CUDA devices a process uses. Nothing here starts CUDA, or creates a context."""

import torch

from .fallbacks import private


def has_started() -> bool:
    """False in a forked child, where any use of CUDA raises."""
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def is_rocm() -> bool:
    return bool(torch.version.hip)


def devices_with_a_context() -> list[int]:
    if not has_started():
        return []
    loss = "only the current CUDA device is timed and waited for"
    has_context = private(torch._C, "_cuda_hasPrimaryContext", otherwise=None, loss=loss)
    if has_context is None:
        return [torch.cuda.current_device()]
    return list(filter(has_context, range(torch.cuda.device_count())))


def index_of(tensor: torch.Tensor) -> int | None:
    """That of its CUDA device, if it is on one. No subclass and no mode notices the question."""
    with torch._C.DisableTorchFunction():
        return tensor.device.index if tensor.device.type == "cuda" else None


def wait_for_devices() -> None:
    for device in devices_with_a_context():
        torch.cuda.synchronize(device)


def device_can_differ() -> bool:
    """Whether code that is compiled for one device may be run on another, as by the other ranks of a job."""
    return bool(getattr(getattr(torch.compiler, "config", None), "compile_on_one_rank", False))
