import pytest

from compat_nvtx.profiler.record import boards


@pytest.mark.parametrize(
    ("name", "gigabytes", "teraflops"),
    [
        ("NVIDIA L4", 300, 121),
        ("NVIDIA L40S", 864, 362),
        ("NVIDIA H100 80GB HBM3", 3350, 989.5),
        ("NVIDIA H100 PCIe", 2000, 756.5),
        ("NVIDIA H200", 4800, 989.5),
        ("NVIDIA A100-PCIE-40GB", 1555, 312),
        ("NVIDIA A10G", 600, 70),
        ("NVIDIA L40", 864, 181),
        ("NVIDIA GH200 480GB", 4000, 989.5),
        ("NVIDIA GB200", 8000, 2500),
        ("NVIDIA H20", 4000, 148),
        ("NVIDIA H800", 3350, 989.5),
        ("NVIDIA A800-SXM4-80GB", 2039, 312),
        ("NVIDIA A40", 696, 149.7),
        ("AMD Instinct MI325X", 6000, 1307.4),
        ("Tesla T4", 320, 65),
        ("NVIDIA GeForce RTX 4090", 1008, 165.2),
    ],
)
def test_a_board_is_known_by_the_name_that_cuda_gives_it(name, gigabytes, teraflops):
    assert [peak.per_second for peak in boards.peaks_of(name, ["float16"])] == [
        gigabytes * 1e9,
        teraflops * 1e12,
    ]


@pytest.mark.parametrize(
    "name",
    ["NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA GeForce RTX 4090 Laptop GPU", "AMD Instinct MI250X/MI250"],
)
def test_a_slice_or_a_relative_gets_no_peaks(name):
    assert boards.peaks_of(name, ["float16"]) == []
