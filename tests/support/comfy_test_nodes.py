"""A custom node for tests: a backend that fails on request, and imitations of what newer ComfyUIs and packs do."""

import os
import sys
import time

import torch
from aiohttp import web
from comfy.ldm.modules import attention
from server import PromptServer

from sageup_kernels import backends, router
from sageup_kernels.fingerprint import fingerprint

plan = {}


def faulty(q, k, v, mask, scale):
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
    plan["after"] -= 1
    if plan["after"] >= 0:
        return out
    if plan["fault"] == "raise":
        raise RuntimeError("no kernel image")
    if plan["fault"] == "abort":
        os.abort()
    return out * {"nan": torch.nan, "wrong": 2}[plan["fault"]]


backends._LOADERS["sageattention"] = lambda: faulty


@PromptServer.instance.routes.post("/test/fault")
async def set_fault(request):
    plan.update(await request.json())
    sys.modules[router.__name__] = None if plan.get("router") == "broken" else router  # None makes its import fail
    return web.json_response({})


@PromptServer.instance.routes.get("/test/fingerprint")
async def get_fingerprint(request):
    return web.json_response(fingerprint())


class ModelPatch:
    RETURN_TYPES, FUNCTION, CATEGORY = ("MODEL",), "run", "test"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"model": ("MODEL",)}}

    def run(self, model):
        model = model.clone()
        self.patch(model)
        return (model,)


class OwnOverride(ModelPatch):
    """As KJNodes' patch and the core's ModelAttentionBackend."""

    def patch(self, model):
        options = model.model_options["transformer_options"]
        options["optimized_attention_override"] = lambda stock, *args, **kwargs: stock(*args, **kwargs)


class ComfyAttention(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function


class NamesNoKernel(ModelPatch):
    """Newer models hold a `ComfyAttention` in each block. It has a function only if the checkpoint names one."""

    function = None

    def patch(self, model):
        def during_the_pass(apply_model, call):
            block = model.model.diffusion_model.blocks[0]
            block.preferred = ComfyAttention(type(self).function)
            try:
                return apply_model(call["input"], call["timestep"], **call["c"])
            finally:
                del block.preferred

        model.set_model_unet_function_wrapper(during_the_pass)


class NamesItsKernel(NamesNoKernel):
    function = attention.attention_pytorch


class Container:
    def __init__(self, tensor):
        self._tensor = tensor

    def take(self):
        tensor, self._tensor = self._tensor, None
        return tensor


class InContainers(ModelPatch):
    """Newer models hand over containers. An override gets those if it has a `container_function`, else tensors."""

    def patch(self, model):
        from comfy.ldm.wan import model as wan

        stock = wan.optimized_attention

        def attend(q, k, v, *args, **kwargs):
            boxes = [Container(tensor) for tensor in (q, k, v)]
            override = kwargs["transformer_options"]["optimized_attention_override"]
            if hasattr(override, "container_function"):
                return override.container_function(*boxes, *args, **kwargs)
            return stock(*(box.take() for box in boxes), *args, preferred_attention=None, **kwargs)

        def during_the_pass(apply_model, call):
            wan.optimized_attention = attend
            try:
                return apply_model(call["input"], call["timestep"], **call["c"])
            finally:
                wan.optimized_attention = stock

        model.set_model_unet_function_wrapper(during_the_pass)


class Compiled(ModelPatch):
    """ComfyUI's own compile wrapper and guard filter, with a compiler that needs no C++."""

    def patch(self, model):
        from comfy_api.torch_helpers import set_torch_compile_wrapper
        from comfy_extras.nodes_torch_compile import skip_torch_compile_dict

        keys = [f"diffusion_model.blocks.{index}" for index in range(2)]
        options = {"guard_filter_fn": skip_torch_compile_dict}
        set_torch_compile_wrapper(model, lambda graph, inputs, **_: graph.forward, options, keys=keys)


class Slow(ModelPatch):
    def patch(self, model):
        def wait_first(apply_model, call):
            time.sleep(1)
            return apply_model(call["input"], call["timestep"], **call["c"])

        model.set_model_unet_function_wrapper(wait_first)


class Paid(ModelPatch):
    API_NODE = True

    def patch(self, model):
        pass


NODE_CLASS_MAPPINGS = {
    kind.__name__: kind for kind in (OwnOverride, NamesNoKernel, NamesItsKernel, InContainers, Compiled, Slow, Paid)
}
