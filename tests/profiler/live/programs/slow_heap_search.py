import gc

import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()
search, searches = gc.get_referrers, []


def slow_search(*objects):
    searches.append(spend(1000))
    return search(*objects)


gc.get_referrers = slow_search
torch.nn.Linear(4, 4)(torch.ones(4))
assert searches
