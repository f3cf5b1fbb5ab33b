from gevent import monkey

monkey.patch_all()

import gevent  # noqa: E402
import torch  # noqa: E402

model = torch.nn.Linear(8, 2)
for _ in range(3):
    model(torch.ones(8))
gevent.spawn(print, "served")
print(gevent.wait(timeout=30))
