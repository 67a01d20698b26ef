"""One layer's unpacking and merging, beside ComfyUI-GGUF and comfy-kitchen.

    COMFYUI/venv/bin/python benchmarks/weights.py COMFYUI [--compile]

Needs an NVIDIA card, and ComfyUI-GGUF in COMFYUI. Prints Markdown tables of ms, with a cold L2 cache.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import gguf
import torch
from vae import header, row  # which also puts the kernels on the path

from sageup_kernels.jit.card import card
from sageup_kernels.jit.timing import median_ms
from sageup_kernels.ops.weights.api import Variant, quantise, unpack
from sageup_kernels.ops.weights.formats import BLOCKS, Format, Lora
from sageup_kernels.ops.weights.reference import random_weights

GGUF_FORMATS = [format for format in Format if BLOCKS[format][0] > 8]
FLUX, OTHER_SIZES = (12288, 3072), ((1280, 1280), (3072, 15360), (13824, 5120))


def ms(work):
    return median_ms(work, 5, cold_cache=True)


def merged(unpack_theirs, lora):
    """As ComfyUI does it: the product in fp32, scaled, rounded and added."""
    return unpack_theirs().add_((lora.scale * torch.mm(lora.up.float(), lora.down.float())).bfloat16())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comfyui", type=Path)
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    sys.path += [str(options.comfyui), str(options.comfyui / "custom_nodes/ComfyUI-GGUF")]
    from comfy.quant_ops import TensorWiseINT8Layout
    from dequant import dequantize

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    wanted = [(Format.BF16, False, False, False), (Format.BF16, True, False, False), (Format.I8, True, False, True)]
    card(0).precompile(Variant(format, *rest).spec() for format in GGUF_FORMATS for rest in wanted)
    header("", "GGUF", "compiled", "ours", "gain", "with rank 64", "ours", "then kitchen's INT8", "ours")
    for format, size in [*((one, FLUX) for one in GGUF_FORMATS), *((Format.Q4_K, one) for one in OTHER_SIZES)]:
        stored = random_weights(format, *size, "cuda")
        lora = Lora(*(torch.randn(shape, device="cuda").half() / 100 for shape in ((size[0], 64), (64, size[1]))), 0.5)

        def theirs(data=stored.data, kind=gguf.GGMLQuantizationType[format.name], size=size):
            return dequantize(data, kind, size).bfloat16()

        def theirs_in_int8(theirs=theirs, lora=lora):
            return TensorWiseINT8Layout.quantize(merged(theirs, lora), per_channel=True, convrot=True)

        is_compiled = options.compile and size == FLUX and format in (Format.Q4_K, Format.Q6_K, Format.Q8_0)
        works = [theirs, is_compiled and torch.compile(theirs, dynamic=False), partial(unpack, stored, torch.bfloat16)]
        works += [partial(merged, theirs, lora), partial(unpack, stored, torch.bfloat16, [lora]), theirs_in_int8]
        works.append(partial(quantise, stored, torch.int8, [lora], rotated=True))
        times = [work and ms(work) for work in works]
        cells = [f"{time:.4f}" if time else "" for time in times]
        row(f"{format.name} {size[0]} x {size[1]}", *cells[:3], f"{times[0] / times[2]:.1f}", *cells[3:])


if __name__ == "__main__":
    with torch.inference_mode():
        main()
