import sys

import torch

from compat_nvtx import NVTXRangeDecorator as R


def block():
    return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU())


model = torch.nn.Sequential(block(), block(), block())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(12):
    x = torch.ones(256, 256)
    with R("</script><img src=x onerror=alert(1)><!--$title"):
        x = x.repeat(int(sys.argv[1]), 1)[:256].clone()  # </script><img src=x onerror=alert(1)><!--$title
    model(x).sum().backward()
    optimizer.step()
