from compat_nvtx import NVTXRangeDecorator


def fail():
    raise ValueError


try:
    with NVTXRangeDecorator("harmless"):
        fail()
except ValueError:
    pass
fail()
