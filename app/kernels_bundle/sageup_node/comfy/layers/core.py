"""ComfyUI's own linear layers, which merge their LoRAs each time that they are streamed to the card."""

import contextlib
import dataclasses
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import comfy.float
import comfy.lora
import comfy.ops
import comfy.utils
import torch

from sageup_kernels import UnsupportedCall
from sageup_kernels.ops.weights.formats import Format, Lora, Stored
from sageup_node.comfy.layers.reading import identity, is_quantised, loras_of, stored_of
from sageup_node.comfy.layers.servers import Servers
from sageup_node.comfy.patches import patch
from sageup_runtime.weights.serving import LayerWeights, WeightServer

_CAST = ["s", "input", "dtype", "device", "bias_dtype", "offloadable", "compute_dtype", "want_requant"]
_RESOLVE = ["s", "dtype", "device", "bias_dtype", "compute_dtype", "want_requant"]

_seed_of = lru_cache(maxsize=4096)(comfy.utils.string_to_seed)  # a checksum in plain Python
_with_int8: set[type] = set()
_merged_on_card: "weakref.WeakSet[Any]" = weakref.WeakSet()


def install(servers: Servers) -> None:
    """A function whose arguments have changed is left alone."""
    for name, arguments, wrap in (
        ("cast_bias_weight", _CAST, _cast),
        ("resolve_cast_module_with_vbar", _RESOLVE, _resolve),
    ):
        stock = getattr(comfy.ops, name, None)
        known = list(inspect.signature(stock).parameters) if stock else []
        if known[:6] == arguments[:6] and known[6:] in (arguments[6 : len(known)], ["return_weights"]):
            patch(comfy.ops, name, partial(wrap, servers))


def merge_again() -> None:
    """Dynamic VRAM keeps merged layers on the card. Ours and ComfyUI's round differently, so a switch drops them."""
    for layer in _merged_on_card:
        layer._v_signature = None
    _merged_on_card.clear()


def offer_int8(model: torch.nn.Module, servers: Servers) -> None:
    """ComfyUI makes a class of linear layers for each quantised model, so they are found in the model."""
    for kind in {type(module) for module in model.modules()} - _with_int8:
        if kind.__name__ == "Linear" and kind.__module__ == comfy.ops.__name__:
            _with_int8.add(kind)
            patch(kind, "forward", partial(_forward, servers, kind))


@contextlib.contextmanager
def _replaced(layer: Any, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(layer, name, None) for name in attributes}
    vars(layer).update(attributes)
    try:
        yield
    finally:
        vars(layer).update(before)


def _plain_loras(layer: Any, patches: Sequence[Any]) -> list[Lora] | None:
    return loras_of(patches, layer.out_features, layer.in_features) if hasattr(layer, "in_features") else None


def _their_merge(weight: Any, patches: Sequence[Any], key: str, dtype: torch.dtype) -> torch.Tensor:
    copy = weight.to(dtype=dtype).dequantize() if is_quantised(weight) else weight.to(dtype, copy=True)
    return comfy.lora.calculate_weight(patches, copy, key, intermediate_dtype=dtype)


def _weights(layer: Any, weight: Any, merge: Any, loras: list[Lora], dtype: torch.dtype) -> LayerWeights | None:
    stored, patches = stored_of(weight), merge.patches[merge.key]
    on_card = getattr(merge, "prepared_patches", None)
    theirs = partial(_their_merge, weight, on_card or patches, merge.key, dtype)
    return stored and LayerWeights(layer, stored, loras, identity(patches), theirs)


def _cast(servers: Servers, stock: Any) -> Callable[..., Any]:
    """Without dynamic VRAM, a streamed layer has its patches as its one weight function."""

    def cast(s: Any, input: Any = None, *args: Any, **kwargs: Any) -> Any:
        functions = getattr(s, "weight_function", None)
        server = servers.now() if functions and len(functions) == 1 else None
        is_usual = server and input is not None and not args and not kwargs.keys() & {"dtype", "device", "bias_dtype"}
        if not (server and is_usual and functions and type(functions[0]).__name__ == "LowVramPatch"):
            return stock(s, input, *args, **kwargs)
        merge = functions[0]
        loras = _plain_loras(s, merge.patches[merge.key])
        if not loras or hasattr(s, "_v") or is_quantised(input):
            return stock(s, input, **kwargs)
        with _replaced(s, weight_function=[]):
            raw, *rest = stock(s, None, s.weight.dtype, input.device, input.dtype, **kwargs)
        weights = _weights(s, raw, merge, loras, input.dtype)
        ours = weights and server.unpacked(weights, input.dtype)
        return _their_merge(raw, merge.patches[merge.key], merge.key, input.dtype) if ours is None else ours, *rest

    return cast


def _resolve(servers: Servers, stock: Any) -> Callable[..., Any]:
    """With dynamic VRAM, patches are merged as a layer reaches the card: once if it may stay there, else every time."""

    def resolve(
        s: Any, dtype: Any, device: Any, bias_dtype: Any, compute_dtype: Any, requantises: bool, **more: Any
    ) -> Any:
        merge = getattr(s, "weight_lowvram_function", None)
        server = None
        if merge and not s._prefetch["resident"]:
            server = servers.now()
            _merged_on_card.add(s)
        loras = server and merge and _plain_loras(s, merge.prepared_patches or merge.patches[merge.key])
        if not (server and loras) or s.weight_function or s.bias_function or more:
            return stock(s, dtype, device, bias_dtype, compute_dtype, requantises, **more)
        stays = s._prefetch["signature"] is not None
        with _replaced(s, weight_lowvram_function=None, bias_lowvram_function=None):
            raw, bias = stock(s, s._prefetch["cast_geometry"][0].dtype, device, bias_dtype, compute_dtype, False)
        in_type = next(one for one in (dtype, bias_dtype, compute_dtype, torch.float32) if one and one.itemsize > 1)
        weights = _weights(s, raw, merge, loras, in_type)
        weight = weights and _merged(server, weights, raw, in_type, keeps_format=stays or requantises)
        if weight is None:
            s._prefetch["resident"] = False
            return stock(s, dtype, device, bias_dtype, compute_dtype, requantises)
        if stays:
            raw.copy_(weight)
        if bias is not None and s.bias_lowvram_function is not None:
            bias = s.bias_lowvram_function(bias)
            if stays:
                s._v_bias.copy_(comfy.float.stochastic_rounding(bias, s._v_bias.dtype, _seed_of(s.seed_key)))
        # A layer that stays is used as it will be in later passes, so that the first run of a seed is like the next.
        return stock(s, dtype, device, bias_dtype, compute_dtype, requantises) if stays else (weight, bias)

    return resolve


def _merged(server: WeightServer, weights: LayerWeights, raw: Any, dtype: torch.dtype, *, keeps_format: bool) -> Any:
    if not keeps_format or weights.stored.data.itemsize > 1:
        return server.unpacked(weights, raw.dtype if keeps_format else dtype)
    stored = server.in_own_format(weights, _seed_of(weights.layer.seed_key))
    if stored is None or stored.scale is None:
        return stored and stored.data
    about = dataclasses.replace(raw._params, scale=stored.scale.view(raw._params.scale.shape))
    return type(raw)(stored.data, raw._layout_cls, about)


def _forward(servers: Servers, kind: type, stock: Any) -> Callable[..., Any]:
    def forward(layer: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        int8 = servers.int8 if servers.now() and servers.passes and type(layer) is kind else None
        if int8 is None or args or kwargs or _has_fast_product(layer):
            return stock(layer, x, *args, **kwargs)
        comfy.ops.run_every_op()
        out = int8.product(layer, x, partial(_lend, layer), partial(stock, layer))
        return stock(layer, x) if out is None else out

    return forward


def _has_fast_product(layer: Any) -> bool:
    """Whether ComfyUI multiplies this layer in 8 bits or fewer already."""
    if layer.weight_function or getattr(layer, "comfy_force_cast_weights", False):
        return False
    is_native = getattr(layer, "layout_type", None) is not None and not layer._full_precision_mm
    return is_native or isinstance(layer, comfy.ops.fp8_ops.Linear)


@contextlib.contextmanager
def _lend(layer: Any, x: torch.Tensor) -> Iterator[tuple[Stored, list[Lora], Any]]:
    weight, bias, loan = comfy.ops.cast_bias_weight(layer, x, offloadable=True)
    try:
        stored = stored_of(weight)
        if stored is None or stored.format == Format.I8:
            raise UnsupportedCall("These weights stay as they are.")
        yield stored, [], bias
    finally:
        comfy.ops.uncast_bias_weight(layer, weight, bias, loan)
