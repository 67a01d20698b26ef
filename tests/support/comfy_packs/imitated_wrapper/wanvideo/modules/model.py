import torch

from .attention import attention


class WanModel(torch.nn.Module):
    def __init__(self, mode, cache):
        super().__init__()
        self.mode, self.enable_teacache, self.stored = mode, cache, {}

    def forward(self, x, step):
        if not (self.enable_teacache and step in self.stored):
            for _block in range(2):
                for keys in (x[0], x[0][:, :16]):
                    x[0] = x[0] + attention(x[0] / 8, keys, keys, attention_mode=self.mode, heads=2)
            self.stored[step] = x[0]
        return [self.stored[step]], None, None
