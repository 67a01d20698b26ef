"""Installed as `sageattention` in the tests' ComfyUI, where it takes the place of the real package on a CPU."""

import torch


def sageattn(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, **options):
    def swap(tensor):
        return tensor if tensor_layout == "HND" else tensor.transpose(1, 2)

    out = torch.nn.functional.scaled_dot_product_attention(*map(swap, (q, k, v)), is_causal=is_causal, scale=sm_scale)
    return swap(out).contiguous()
