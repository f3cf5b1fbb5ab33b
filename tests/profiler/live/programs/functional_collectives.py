import torch
import torch.distributed._functional_collectives as functional
from torch._dynamo.utils import counters

torch.distributed.init_process_group("gloo", "file://" + __file__ + ".store", rank=0, world_size=1)
group, x = torch.distributed.group.WORLD, torch.ones(2)
for _ in range(2):
    reduced, gathered = functional.all_reduce(x, "sum", group), functional.all_gather_tensor(x, 0, group)
    assert (reduced.view(1, 2) + gathered).tolist() == [[2, 2]]
    with torch.device("cpu"):  # a function mode, which calls each op a second time
        functional.broadcast(x, 0, group).wait()
step = torch.compile(lambda x: functional.all_reduce(x * 2, "sum", group) + 1, backend="aot_eager")
print(step(x), dict(counters["stats"]), sorted(counters["graph_break"].values()))
torch.distributed.destroy_process_group()


def reduce(x):
    return torch.ops._c10d_functional.wait_tensor(x)


print(torch.jit.script(reduce)(x) if hasattr(torch.jit, "script") else None)
