"""The accelerators other than CUDA's. Ranges are timed on none of them, and ``bench`` waits for each."""

import torch


def untimed_device() -> str | None:
    """The kind that this process may be using. torch does not tell whether MPS has started."""
    if torch.xpu.is_initialized():  # type: ignore[no-untyped-call]
        return "XPU"
    return "MPS" if torch.backends.mps.is_built() else None


def wait_for_others() -> None:
    if torch.xpu.is_initialized():  # type: ignore[no-untyped-call]
        for device in range(torch.xpu.device_count()):
            torch.xpu.synchronize(device)
    if torch.backends.mps.is_available():
        torch.mps.synchronize()
