"""Find the CUDA devices that this process uses, without initializing CUDA or creating a context."""

import torch

from .fallbacks import private


def has_started() -> bool:
    """Return whether CUDA is initialized. This is false in a forked child, where using CUDA raises."""
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def is_rocm() -> bool:
    return bool(torch.version.hip)


def devices_with_a_context() -> list[int]:
    """Return the indices of the devices on which this process has a CUDA context."""
    if not has_started():
        return []
    loss = "only the current CUDA device is timed and waited for"
    has_context = private(torch._C, "_cuda_hasPrimaryContext", otherwise=None, loss=loss)
    if has_context is None:
        return [torch.cuda.current_device()]
    return list(filter(has_context, range(torch.cuda.device_count())))


def index_of(tensor: torch.Tensor) -> int | None:
    """Return the tensor's CUDA device index, or None, without triggering ``__torch_function__``."""
    with torch._C.DisableTorchFunction():
        return tensor.device.index if tensor.device.type == "cuda" else None


def wait_for_devices() -> None:
    for device in devices_with_a_context():
        torch.cuda.synchronize(device)


def device_can_differ() -> bool:
    """Return whether code compiled for one device may run on another, such as on another rank."""
    return bool(getattr(getattr(torch.compiler, "config", None), "compile_on_one_rank", False))
