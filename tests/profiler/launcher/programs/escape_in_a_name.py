from compat_nvtx import NVTXRangeDecorator as R

with R("work\x1b[2J"):
    print("today")
