import bindings
import torch

calls = bindings.record_torchs_calls()
torch.version.cuda, torch.version.hip = None, "7.0"
bindings.use()
print(*(call[1] for call in calls[:2]))
