import torch


class Decoder(torch.nn.Linear):
    keys = torch.empty(8, 0, 16)

    def forward(self, x):
        self.keys = torch.cat([self.keys, x], 1)
        return (x @ self.keys.mT).softmax(-1) @ self.keys


model = Decoder(1, 1)
with torch.no_grad():
    for _ in range(40):
        model(torch.ones(8, 1, 16))
