import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from compat_nvtx import timing

query, key, value = (torch.ones(1, 2, 256, 16) for _ in range(3))
attend = torch.compile(flex_attention)
mask = create_block_mask(lambda b, h, q, k: q >= k, 1, 1, 256, 256, "cpu")
print(timing.profile(lambda: attend(query, key, value, block_mask=mask), calls=1).rows[0].flops)
