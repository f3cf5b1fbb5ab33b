from compat_nvtx import NVTXRangeDecorator as R

for _ in range(2):
    for number in range(5000):
        with R("outer{}", number), R("inner{}", number):
            pass
