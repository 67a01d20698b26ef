"""Saves Q, K and V from pretrained transformers, for `benchmarks/attention.py --activations`.

    python benchmarks/capture_activations.py PICTURE TEXT_FILE OUT_FILE

Needs torch, transformers and Pillow, and downloads the models from Hugging Face. No GPU is needed.
"""

import sys
from pathlib import Path

import numpy
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer

LAYERS, HEADS = (1, 4, 7, 10), slice(0, 2)
PICTURE_SIDE = 448
IMAGENET_MEAN, IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Recorder(torch.overrides.TorchFunctionMode):
    """Keeps Q, K and V of every attention call, for the heads that `heads_of(layer)` names."""

    def __init__(self, heads_of):
        super().__init__()
        self.heads_of = heads_of
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            heads = self.heads_of(len(self.calls))
            self.calls.append([tensor[:, heads].bfloat16().contiguous() for tensor in args[:3]])
        return function(*args, **(kwargs or {}))


def capture(name, **inputs):
    model = AutoModel.from_pretrained(name, attn_implementation="sdpa")
    with torch.no_grad(), Recorder(lambda layer: HEADS) as recorder:
        model(**inputs)
    return [recorder.calls[layer] for layer in LAYERS]


def main(picture, text_file, out_file):
    pixels = torch.tensor(numpy.array(Image.open(picture).convert("RGB").resize((PICTURE_SIDE, PICTURE_SIDE)))) / 255
    pixels = ((pixels - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]
    captured = {"facebook/dinov2-small": capture("facebook/dinov2-small", pixel_values=pixels)}
    for name in ("google-bert/bert-base-uncased", "openai-community/gpt2"):
        tokens = AutoTokenizer.from_pretrained(name)(Path(text_file).read_text(), truncation=True, return_tensors="pt")
        captured[name] = capture(name, input_ids=tokens.input_ids)
    torch.save(captured, out_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
