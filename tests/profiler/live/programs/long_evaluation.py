import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()
end_recording, recordings = torch._C._autograd._disable_profiler, []


def end_recording_slowly():
    recordings.append(spend(5000))
    return end_recording()


torch._C._autograd._disable_profiler = end_recording_slowly


class Net(torch.nn.Linear):
    def forward(self, x):
        spend(0 if self.training else 200)
        return super().forward(x)


model = Net(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(10):
    spend(100)
    model.train()(torch.ones(2, 4)).sum().backward()
    torch.nn.utils.get_total_norm(list(model.parameters()))
    optimizer.step()
    for _ in range(8 if step == 6 else 0):
        model.eval()(torch.ones(2, 4))
assert recordings
