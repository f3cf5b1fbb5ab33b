import torch

from support.fake_clock import stop_the_clock

spend = stop_the_clock()


class Decoder(torch.nn.Embedding):
    def forward(self, tokens):
        spend(3 + tokens.shape[1])
        return super().forward(tokens)


model = Decoder(8, 4).eval()
with torch.no_grad():
    for _ in range(3):
        for length in (47, *[1] * 10):
            model(torch.ones(1, length, dtype=torch.long))
