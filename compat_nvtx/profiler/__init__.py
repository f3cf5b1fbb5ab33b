"""The profiler reports time, FLOPs and memory by range. Users reach it through ``timing`` and ``run``."""
