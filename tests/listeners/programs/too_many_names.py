import torch

torch.version.cuda = None
import compat_nvtx
from compat_nvtx.listeners.nvtx import events

events.MAX_REGISTERED_NAMES = events.MAX_GENERALISED_NAMES = 1
for name in ("step 1", "step 2", "other", "step 1"):
    compat_nvtx.mark(name)
