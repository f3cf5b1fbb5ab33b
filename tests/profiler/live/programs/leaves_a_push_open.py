import compat_nvtx as c

c.NVTXRangeDecorator("decorated")(lambda: c.range_push("pushed"))()
c.mark("here")
c.range_pop()
