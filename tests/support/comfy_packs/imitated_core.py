"""Behaves as parts of ComfyUI do that came after 0.30.0, and as its models that pass no options to their attention."""

import functools

import torch
from comfy.ldm.modules import attention
from comfy_test_nodes import ModelPatch, attention_on, replace_wans_attention

OVERRIDE = "optimized_attention_override"
attention_comfy_kitchen_int8 = attention_on(torch.nn.functional.scaled_dot_product_attention)
attention_comfy_kitchen_int8.__name__ = "attention_comfy_kitchen_int8"


class BackendKitchen(ModelPatch):
    """The node ModelAttentionBackend."""

    def patch(self, model):
        self.set_model_optimized_attention(model, attention_comfy_kitchen_int8)

    def set_model_optimized_attention(self, model, optimized_attention):
        options = model.model_options["transformer_options"]
        options[OVERRIDE] = lambda stock, *args, **kwargs: optimized_attention(*args, **kwargs)


class BackendPytorch(BackendKitchen):
    def patch(self, model):
        self.set_model_optimized_attention(model, attention.attention_pytorch)


class OwnKernel(ModelPatch):
    """An override that serves every call itself, as KJNodes' flash patch does."""

    def patch(self, model):
        attend = attention_on(torch.nn.functional.scaled_dot_product_attention)
        model.model_options["transformer_options"][OVERRIDE] = lambda stock, *args, **kwargs: attend(*args, **kwargs)


class Sparse(ModelPatch):
    """The node BlockSparseAttention, which calls the function that it is handed for the blocks that stay dense."""

    def patch(self, model):
        sparse = attention_on(torch.nn.functional.scaled_dot_product_attention)

        def override(func, *args, **kwargs):
            is_dense = kwargs["transformer_options"]["block_index"] == 0
            return (func if is_dense else sparse)(*args, **kwargs)

        model.model_options["transformer_options"][OVERRIDE] = override


class PassesNoOptions(ModelPatch):
    """Calls this module's own reference to the backend, as Ernie and PixArt do."""

    def patch(self, model):
        replace_wans_attention(model, lambda q, k, v, heads, **options: optimized_attention(q, k, v, heads))


optimized_attention = attention.optimized_attention


class ComfyAttention(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function


class NamesInt8(ModelPatch):
    """Each block holds a `ComfyAttention`, which has a function if the model file names one."""

    functions = (attention_comfy_kitchen_int8, attention_comfy_kitchen_int8)

    def patch(self, model):
        preferred = torch.nn.ModuleList(map(ComfyAttention, self.functions))

        def attend(*args, transformer_options, **kwargs):
            named = preferred[transformer_options["block_index"]].function
            if OVERRIDE in transformer_options or named is None:
                return optimized_attention(*args, transformer_options=transformer_options, **kwargs)
            return named(*args, transformer_options=transformer_options, _inside_attn_wrapper=True, **kwargs)

        replace_wans_attention(model, attend, preferred)


class NamesInt8AndSparse(NamesInt8):
    functions = (attention_comfy_kitchen_int8, functools.partial(attention.attention_pytorch, tau=1.0))


class NamesInt8AndNothing(NamesInt8):
    functions = (attention_comfy_kitchen_int8, None)


class NamesNothing(NamesInt8):
    functions = (None, None)


class Container:
    def __init__(self, tensor):
        self._tensor = tensor

    def peek(self):
        return self._tensor

    def take(self):
        tensor, self._tensor = self._tensor, None
        return tensor


class InContainers(ModelPatch):
    """Hands q, k and v over in containers, which go to the override's `container_function`."""

    def patch(self, model):
        def attend(q, k, v, **kwargs):
            override = kwargs["transformer_options"].get(OVERRIDE)
            if override is None:
                return optimized_attention(q, k, v, **kwargs)
            containers = [Container(tensor) for tensor in (q, k, v)]
            out = override.container_function(*containers, _inside_attn_wrapper=True, **kwargs)
            assert all(container.peek() is None for container in containers)
            return out

        replace_wans_attention(model, attend)


NODE_CLASS_MAPPINGS = {
    kind.__name__: kind
    for kind in (
        *(BackendKitchen, BackendPytorch, OwnKernel, Sparse, PassesNoOptions, InContainers),
        *(NamesInt8, NamesInt8AndSparse, NamesInt8AndNothing, NamesNothing),
    )
}
