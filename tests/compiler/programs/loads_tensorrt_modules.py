import sys

import torch

sys.modules["compat_nvtx"] = None
module, x, expected = torch.load(f"{sys.argv[1]}/module.pt", weights_only=False)
torch.testing.assert_close(module(x), expected)
torch.testing.assert_close(torch.export.load(f"{sys.argv[1]}/module.ep").module()(x), expected)
