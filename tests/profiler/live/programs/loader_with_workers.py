import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    @R("item")
    def __getitem__(self, index):
        return index


if __name__ == "__main__":
    Data()[0]
    with R("epoch"):
        list(torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context=sys.argv[1]))
