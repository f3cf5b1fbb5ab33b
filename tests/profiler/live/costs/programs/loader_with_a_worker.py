import torch

from compat_nvtx import NVTXRangeDecorator as R

x = torch.ones(8, 8)


class Data(list):
    def __getitem__(self, index):
        return torch.autograd._profiler_enabled()


for batch in torch.utils.data.DataLoader(Data(range(12)), num_workers=1, multiprocessing_context="fork"):
    assert not batch.item()
    R("work")(torch.mm)(x, x)
