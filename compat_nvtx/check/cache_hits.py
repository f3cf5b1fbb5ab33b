"""Read the hit counters of torch's compile caches."""

import importlib


def cache_hits() -> int:
    """Return the number of hits in Inductor's and AOTAutograd's caches in this process."""
    counters = importlib.import_module("torch._dynamo.utils").counters
    return int(counters["inductor"]["fxgraph_cache_hit"] + counters["aot_autograd"]["autograd_cache_hit"])
