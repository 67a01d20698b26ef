"""Behaves as WanVideoWrapper 1.4.7 does toward SageUp: the same names and calls, around code of our own."""

import torch

from .wanvideo.modules.model import WanModel


class WanVideoModelLoader:
    """Stands for the pack's loader and sampler together. Neither goes through ComfyUI's sampling."""

    RETURN_TYPES, FUNCTION, CATEGORY = ("LATENT",), "sample", "test"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"mode": ("STRING", {}), "cache": ("BOOLEAN", {})}}

    def sample(self, mode, cache):
        model = WanModel(mode, cache)
        latent = torch.randn(1, 192, 2, 128, generator=torch.Generator().manual_seed(0))
        for step in range(3):
            (latent,), _audio, _cache_id = model(x=[latent], step=step)
        return ({"samples": latent.view(1, 3, 128, 128)},)


NODE_CLASS_MAPPINGS = {"WanVideoModelLoader": WanVideoModelLoader}
