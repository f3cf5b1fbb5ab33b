"""Whether torch's compile caches were used."""

import importlib


def cache_hits() -> int:
    counters = importlib.import_module("torch._dynamo.utils").counters
    return int(counters["inductor"]["fxgraph_cache_hit"] + counters["aot_autograd"]["autograd_cache_hit"])
