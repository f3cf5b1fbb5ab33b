"""The peaks of common GPUs, from their makers' data sheets. All are for dense matrices."""

import re
from collections.abc import Iterable

from .costs import BYTES, TF32, Peak

_KINDS = ("float64", "float32", TF32, "float16", "bfloat16", "float8", "int8", "float4")
# A pattern of the name; GB/s; then TFLOP/s for each of the kinds above. The first that fits counts.
_BOARDS = (
    (r"\bB200", 7700, 37, 75, 1100, 2250, 2250, 4500, 4500, 9000),
    (r"\bH200 NVL", 4800, 60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5, None),
    (r"\bH200", 4800, 67, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bH100 NVL", 3900, 60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5, None),
    (r"\bH100 PCIe", 2000, 51, 51, 378, 756.5, 756.5, 1513, 1513, None),
    (r"\bH100.*(HBM3|SXM)", 3350, 67, 67, 494.5, 989.5, 989.5, 1979, 1979, None),
    (r"\bA100.*40GB", 1555, 19.5, 19.5, 156, 312, 312, None, 624, None),
    (r"\bA100.*(80GB PCIe|PCIE-80GB)", 1935, 19.5, 19.5, 156, 312, 312, None, 624, None),
    (r"\bA100-SXM4-80GB", 2039, 19.5, 19.5, 156, 312, 312, None, 624, None),
    (r"\bL40S$", 864, None, 91.6, 183, 362, 362, 733, 733, None),
    (r"\bL4$", 300, None, 30.3, 60, 121, 121, 242.5, 242.5, None),
    (r"\bA10G$", 600, None, 35, 35, 70, 70, None, 140, None),
    (r"\bA10$", 600, None, 31.2, 62.5, 125, 125, None, 250, None),
    (r"\bT4$", 320, None, 8.1, 8.1, 65, None, None, 130, None),
    (r"\bV100-SXM2", 900, 7.8, 15.7, 15.7, 125, None, None, None, None),
    (r"\bRTX 4090$", 1008, None, 82.6, 82.6, 165.2, 165.2, 330.3, 660.6, None),
    (r"\bMI300X", 5300, 163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9, None),
)


def peaks_of(board: str, kinds: Iterable[str]) -> list[Peak]:
    """Those of memory and of these dtypes. A MIG slice has only a part of its board, and so gets none."""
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
