from torch.distributed import destroy_process_group, init_process_group
from torch.testing._internal.distributed.fake_pg import FakeStore

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

init_process_group("fake", store=FakeStore(), rank=3, world_size=4)
R("a")(print)()
destroy_process_group()
timing.write_csv("t.csv")
