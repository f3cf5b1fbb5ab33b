"""Handle accelerators other than CUDA. Ranges get no device time there, but ``bench`` synchronizes them."""

import torch


def untimed_device() -> str | None:
    """Return the non-CUDA device type that may be in use. torch does not say whether MPS is initialized."""
    if torch.xpu.is_initialized():  # type: ignore[no-untyped-call]
        return "XPU"
    return "MPS" if torch.backends.mps.is_built() else None


def wait_for_others() -> None:
    if torch.xpu.is_initialized():  # type: ignore[no-untyped-call]
        for device in range(torch.xpu.device_count()):
            torch.xpu.synchronize(device)
    if torch.backends.mps.is_available():
        torch.mps.synchronize()
