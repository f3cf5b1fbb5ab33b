from compat_nvtx.internals import data_sheets
from support.versions import needs


@needs("torch>=2.13", "earlier data sheets do not say which figures are for sparse matrices")
def test_a_data_sheet_gives_dense_peaks_and_only_for_its_own_board():
    peaks = data_sheets.peaks_of("NVIDIA H100 80GB HBM3")
    assert (peaks["bytes"], peaks["float32"], peaks["bfloat16"]) == (3.35e12, 67e12, 989.5e12)
    assert data_sheets.peaks_of("NVIDIA H100 PCIe") == {}
