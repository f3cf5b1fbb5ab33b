"""List the peak FLOP/s (dense) and bandwidth of common GPUs, from their vendors' data sheets."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence

from .costs import BYTES, TF32, Kernel, Peak

_KINDS = ("float64", "float32", TF32, "float16", "bfloat16", "float8", "int8", "float4")
# Each row is a name pattern, GB/s, then TFLOP/s for each kind above. The first match is used.
_BOARDS = (
    (r"\bGB200", 8000, 40, 80, 1250, 2500, 2500, 5000, 5000, 10000),
    (r"\bB200", 7700, 37, 75, 1100, 2250, 2250, 4500, 4500, 9000),
    (r"\bGH200 144G", 4900, 67, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bGH200", 4000, 67, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bH200 NVL", 4800, 60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5, None),
    (r"\bH200", 4800, 67, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bH100 NVL", 3900, 60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5, None),
    (r"\bH100 PCIe", 2000, 51, 51, 378, 756.5, 756.5, 1513, 1513, None),
    (r"\bH100.*(HBM3|SXM)", 3350, 67, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bH800 PCIe", 2000, None, 51, 378, 756.5, 756.5, 1513, 1513, None),
    (r"\bH800$", 3350, None, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bH20-3e$", 4800, None, 44, 74, 148, 148, 296, 296, None),
    (r"\bH20$", 4000, None, 44, 74, 148, 148, 296, 296, None),
    (r"\bA[18]00.*40GB", 1555, 19.5, 19.5, 156, 312, 312, None, 624, None),
    (r"\bA[18]00.*(80GB PCIe|PCIE-80GB)", 1935, 19.5, 19.5, 156, 312, 312, None, 624, None),
    (r"\bA[18]00-SXM4-80GB", 2039, 19.5, 19.5, 156, 312, 312, None, 624, None),
    (r"\bL40S$", 864, None, 91.6, 183, 362, 362, 733, 733, None),
    (r"\bL40$", 864, None, 90.5, 90.5, 181, 181, 362, 362, None),
    (r"\bA40$", 696, None, 37.4, 74.8, 149.7, 149.7, None, 299.3, None),
    (r"\bRTX A6000$", 768, None, 38.7, 77.4, 154.8, 154.8, None, 309.7, None),
    (r"\bRTX 6000 Ada", 960, None, 91.1, 182.1, 364.2, 364.2, 728.5, 728.5, None),
    (r"\bL4$", 300, None, 30.3, 60, 121, 121, 242.5, 242.5, None),
    (r"\bA10G$", 600, None, 35, 35, 70, 70, None, 140, None),
    (r"\bA10$", 600, None, 31.2, 62.5, 125, 125, None, 250, None),
    (r"\bT4$", 320, None, 8.1, 8.1, 65, None, None, 130, None),
    (r"\bV100-SXM2", 900, 7.8, 15.7, 15.7, 125, None, None, None, None),
    (r"\bRTX 5090$", 1792, None, 104.8, 104.8, 209.5, 209.5, 419, 838, 1676),
    (r"\bRTX 3090$", 936, None, 35.6, 35.6, 71, 71, None, 284, None),
    (r"\bRTX 4090$", 1008, None, 82.6, 82.6, 165.2, 165.2, 330.3, 660.6, None),
    # ROCm shows each of its two dies as a device. "MI250X/MI250" can be the slower board too.
    (r"\bMI250X$", 1638, 47.85, 47.85, 47.85, 191.5, 191.5, None, 191.5, None),
    (r"\bMI325X", 6000, 163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9, None),
    (r"\bMI300X", 5300, 163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9, None),
)


def peaks_for(kernels: Sequence[Kernel], board_of: Callable[[int | None], str]) -> tuple[Peak, ...]:
    """Return the peak rates that these kernels need. ``board_of`` maps a device index to its name."""
    kinds = {kernel.kind_of_peak for kernel in kernels if kernel.flops}
    indices = sorted({kernel.device_index for kernel in kernels if kernel.device_index is not None})
    if len(set(map(board_of, indices))) <= 1:
        return tuple(peaks_of(board_of(next(iter(indices), None)), kinds))
    return tuple(
        dataclasses.replace(peak, device_index=index)
        for index in indices
        for peak in peaks_of(board_of(index), kinds)
    )


def peaks_of(board: str, kinds: Iterable[str]) -> list[Peak]:
    """Return peak bandwidth and FLOP/s for these dtypes, or nothing for an unknown board or a MIG slice."""
    sheet = next((each for each in _BOARDS if re.search(each[0], board)), None)
    if sheet is None or "MIG" in board:
        return []
    _, gigabytes, *teraflops = sheet
    per_second = {kind: each * 1e12 for kind, each in zip(_KINDS, teraflops, strict=True) if each}
    per_second[BYTES] = gigabytes * 1e9
    peaks = []
    for kind in sorted({BYTES, *kinds}):
        if (family := kind.partition("_")[0]) in per_second:
            peaks.append(Peak(kind, per_second[family], f"from the data sheet of the {board}"))
    return peaks
