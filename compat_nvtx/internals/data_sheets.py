"""A GPU's peaks, from the data sheets that torch carries."""

import importlib

import torch

from ..environment import TORCH
from .fallbacks import or_give_up


def peaks_of(device_name: str) -> dict[str, float]:
    """FLOP/s for the name of each dtype, and bytes/s for "bytes". Empty if torch has no sheet for the GPU."""
    if TORCH < (2, 9):
        return {}
    with or_give_up("costs", "a GPU's peaks will be missing"):
        look_up = importlib.import_module("torch._inductor.analysis.device_info").lookup_device_info
        # The sheets are of the SXM boards, whose full names torch does not know. A PCIe board is slower.
        is_sxm = "SXM" in device_name or device_name.endswith("HBM3")
        short = " ".join(device_name.replace("-", " ").split()[:2])
        sheet = look_up(device_name) or (look_up(short) if is_sxm and "40GB" not in device_name else None)
        return {} if sheet is None else _dense_peaks(sheet)
    return {}


def _dense_peaks(sheet: object) -> dict[str, float]:
    fields = vars(sheet)
    peaks = {"bytes": fields["dram_bw_gbs"] * 1e9}
    # Before it had this field, some of torch's figures were for sparse matrices, and did not say so.
    if (sparsity := fields.get("tops_sparsity_factor")) is not None:
        for dtype, tops in fields["tops"].items():
            is_never_sparse = dtype in (torch.float64, torch.float32)
            peaks[str(dtype).removeprefix("torch.")] = tops * 1e12 / (1 if is_never_sparse else sparsity)
    if "tf32" in peaks and _multiplies_in_tf32():
        peaks["float32"] = peaks["tf32"]
    return peaks


def _multiplies_in_tf32() -> bool:
    """The older flag raises once a program has used the newer one."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
