import torch
from torch.distributed.fsdp import fully_shard

torch.distributed.init_process_group("gloo", "file://" + __file__ + ".store", rank=0, world_size=1)
mesh = torch.distributed.init_device_mesh("cpu", (1,))
for _ in range(2):
    fully_shard(torch.nn.Linear(2, 2), mesh=mesh)(torch.ones(2))
    torch.distributed.all_reduce(torch.ones(1))
    torch.distributed.all_reduce(torch.ones(1), async_op=True).wait()
for _ in range(20):  # a later `Work` is often at the address of one that nobody has waited for
    torch.distributed.broadcast(torch.ones(1), 0, async_op=True).get_future().wait()
    torch._C._distributed_c10d.Backend.barrier(
        torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
    ).wait()
