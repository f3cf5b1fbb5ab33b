import sys
import threading

import torch

for hidden in sys.argv[2:]:
    sys.modules[hidden] = None
models = [torch._inductor.aoti_load_package(sys.argv[1]) for _ in range(3)]


def serve(model):
    for _ in range(20):
        model(torch.full((4,), 2.0), torch.eye(8))


threads = [threading.Thread(target=serve, args=(model,)) for model in models]
[thread.start() for thread in threads], [thread.join() for thread in threads]
