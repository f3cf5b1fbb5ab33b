import sys

import torch


class Speech(torch.nn.Linear):
    def forward(self, audio, text):
        hidden = super().forward(text)
        return audio.mean() + (hidden @ hidden.mT).softmax(-1) @ hidden


model, is_training = Speech(16, 16), sys.argv[1] == "training"
optimizer = torch.optim.SGD(model.parameters(), 0) if is_training else None
for length in map(int, sys.argv[2:]):
    with torch.set_grad_enabled(is_training):
        output = model(torch.ones(2, 32), torch.ones(2, length, 16))
    if is_training:
        output.sum().backward()
        optimizer.step()
