"""The network of `google/ddpm-cifar10-32` (Ho, Jain and Abbeel, 2020), as functions over its published weights."""

import math

import torch
from torch.nn import functional

LEVELS, TIME_CHANNELS = 4, 128


class Network:
    """Predicts the noise in 32 x 32 pictures."""

    def __init__(self, weights):
        self._weights = weights

    def __call__(self, x, timesteps):
        half = TIME_CHANNELS // 2
        angles = timesteps[:, None] * torch.exp(-math.log(10000) * torch.arange(half) / (half - 1))
        time = self._linear("time_embedding.linear_1", torch.cat([angles.sin(), angles.cos()], 1))
        time = functional.silu(self._linear("time_embedding.linear_2", functional.silu(time)))

        skips = [self._conv("conv_in", x)]
        for level in range(LEVELS):
            for index in range(2):
                skips.append(self._block(f"down_blocks.{level}", index, skips[-1], time))
            if level < LEVELS - 1:
                padded = functional.pad(skips[-1], (0, 1, 0, 1))
                skips.append(functional.conv2d(padded, *self._of(f"down_blocks.{level}.downsamplers.0.conv"), 2))
        x = self._block("mid_block", 1, self._block("mid_block", 0, skips[-1], time), time)
        for level in range(LEVELS):
            for index in range(3):
                x = self._block(f"up_blocks.{level}", index, torch.cat([x, skips.pop()], 1), time)
            if level < LEVELS - 1:
                x = self._conv(f"up_blocks.{level}.upsamplers.0.conv", functional.interpolate(x, scale_factor=2))
        return self._conv("conv_out", functional.silu(self._norm("conv_norm_out", x)))

    def _block(self, block, index, x, time):
        name = f"{block}.resnets.{index}"
        change = self._conv(f"{name}.conv1", functional.silu(self._norm(f"{name}.norm1", x)))
        change = change + self._linear(f"{name}.time_emb_proj", time)[:, :, None, None]
        change = self._conv(f"{name}.conv2", functional.silu(self._norm(f"{name}.norm2", change)))
        x = change + (self._conv(f"{name}.conv_shortcut", x) if x.shape != change.shape else x)

        name = f"{block}.attentions.{index}"
        if f"{name}.key.weight" not in self._weights:
            return x
        tokens = self._norm(f"{name}.group_norm", x).flatten(2).transpose(1, 2)[:, None]
        q, k, v = (self._linear(f"{name}.{part}", tokens) for part in ("query", "key", "value"))
        seen = self._linear(f"{name}.proj_attn", functional.scaled_dot_product_attention(q, k, v))
        return x + seen[:, 0].transpose(1, 2).reshape(x.shape)

    def _of(self, name):
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _conv(self, name, x):
        return functional.conv2d(x, *self._of(name), padding="same")

    def _linear(self, name, x):
        return functional.linear(x, *self._of(name))

    def _norm(self, name, x):
        return functional.group_norm(x, 32, *self._of(name), eps=1e-6)
