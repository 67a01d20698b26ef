"""Keeps a few frames of a result, and says how alike two results are."""

import base64
import io
from typing import Any

import torch
from torch.nn import functional

_MOST_FRAMES, _LONGEST_SIDE = 5, 1280
_WINDOW = 7
_BLACK = 3 / 255
_NOISE = 0.25  # neighbouring pixels of a real picture correlate above 0.8


def sample_frames(value: Any) -> torch.Tensor | None:
    """Picks a few frames, as (frames, 3, height, width) bytes in main memory. None if the value cannot be shown."""
    if hasattr(value, "get_components"):
        value = value.get_components().images
    if isinstance(value, dict) and isinstance(latent := value.get("samples"), torch.Tensor) and latent.dim() in (4, 5):
        latent = latent.movedim(2, 1).flatten(0, 1) if latent.dim() == 5 else latent
        value = latent[:, :3].float().sigmoid().movedim(1, -1)
    if not isinstance(value, torch.Tensor) or value.dim() != 4 or not value.numel():
        return None
    picked = torch.linspace(0, len(value) - 1, min(len(value), _MOST_FRAMES)).round().long().tolist()
    frames = value[picked].detach().float().cpu().nan_to_num(0, 0, 0).movedim(-1, 1)
    frames = frames[:, :3] if frames.shape[1] >= 3 else frames[:, :1].expand(-1, 3, -1, -1)
    shrink = _LONGEST_SIDE / max(frames.shape[2:])
    if shrink < 1:  # by picking pixels: averaging would hide noise
        frames = functional.interpolate(frames, [max(1, round(side * shrink)) for side in frames.shape[2:]])
    return (frames.clamp(0, 1) * 255).round().byte()


def similarity(before: torch.Tensor, after: torch.Tensor) -> float:
    """SSIM (Wang, Bovik, Sheikh and Simoncelli, 2004) with a uniform window, over all frames and colours."""
    if before.shape != after.shape:
        return 0.0
    if torch.equal(before, after):
        return 1.0
    window = min(_WINDOW, *before.shape[2:])

    def mean(x: torch.Tensor) -> torch.Tensor:
        return functional.avg_pool2d(x, window, stride=max(1, window // 3))

    a, b = before.float() / 255, after.float() / 255
    mean_a, mean_b = mean(a), mean(b)
    squares, product = mean_a**2 + mean_b**2, mean_a * mean_b
    brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (mean(a * b) - product) + 0.03**2) / (mean(a * a + b * b) - squares + 0.03**2)
    return float((brightness * structure).mean().clamp(0, 1))


def flaw(frames: torch.Tensor) -> str | None:
    """Says "black" or "noise" for a spoilt result. It judges the middle frame, since a video may fade from black."""
    grey = frames[len(frames) // 2].float().mean(0) / 255
    if grey.max() <= _BLACK:
        return "black"
    centred = grey - grey.mean()
    variance = centred.square().mean()
    return "noise" if variance > 1e-3 and (centred[:, 1:] * centred[:, :-1]).mean() < _NOISE * variance else None


def as_png(frames: torch.Tensor) -> str:
    """The middle frame, in Base64. It carries no metadata."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(frames[len(frames) // 2].permute(1, 2, 0).contiguous().numpy()).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
