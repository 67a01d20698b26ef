"""Behaves as KJNodes of August 2026 does toward SageUp: the same names and calls, around code of our own."""

import comfy_test_nodes
import torch
from comfy_test_nodes import ModelPatch, attention_on

_cuda_archs = None  # as with any SageAttention that does not lend the pack its internals


def _sageattn_int8_fp8_nhd(qkv, dtype):
    raise AssertionError("This needs SageAttention 2's internals.")


class PathchSageAttentionKJ(ModelPatch):
    def kernel(self):
        from sageattention import sageattn

        return lambda q, k, v: sageattn(q, k, v)

    def patch(self, model):
        attend = attention_on(self.kernel())

        def attention_override_sage(func, *args, **kwargs):
            return attend(*args, **kwargs)

        model.model_options["transformer_options"]["optimized_attention_override"] = attention_override_sage


class PatchWithSage3(PathchSageAttentionKJ):
    def kernel(self):
        from sageattn3 import sageattn3_blackwell

        return torch.compiler.disable(lambda q, k, v: sageattn3_blackwell(q, k, v, per_block_mean=False))


class PatchWithRealSage3(PathchSageAttentionKJ):
    def kernel(self):
        sageattn3_blackwell = torch.nn.functional.scaled_dot_product_attention
        return torch.compiler.disable(lambda q, k, v: sageattn3_blackwell(q, k, v))


class WanVideoMemoryEfficientSageAttentionPatch(ModelPatch):
    def patch(self, model):
        if _cuda_archs is None:
            raise RuntimeError("SageAttention is too old.")

        def attend(q, k, v, heads, **options):
            tensors = [tensor.unflatten(2, (heads, -1)) for tensor in (q, k, v)]
            out = _sageattn_int8_fp8_nhd(tensors, q.dtype)
            assert not tensors
            return out.view(q.shape)

        comfy_test_nodes.replace_wans_attention(model, attend)


NODE_CLASS_MAPPINGS = {
    kind.__name__: kind
    for kind in (PathchSageAttentionKJ, PatchWithSage3, PatchWithRealSage3, WanVideoMemoryEfficientSageAttentionPatch)
}
