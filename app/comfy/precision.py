"""The type in which a ComfyUI computes attention, where that is not the model's own."""

from app.comfy.launch import Launch

_NO_TENSOR_CORES = (
    "1630",
    "1650",
    "1660",
    "MX450",
    "MX550",
    "CMP 30HX",
    "T500",
    "T550",
    "T600",
    "T1000",
    "T1200",
    "T2000",
)
"""The Turing cards on which ComfyUI avoids float16, by a part of their names."""
_BY_FLAG = {
    "--fp32-unet": "float32",
    "--bf16-unet": "bfloat16",
    "--fp16-unet": "float16",
    "--force-fp32": "float32",
    "--force-fp16": "float16",
}


def precision_of(launch: Launch) -> str | None:
    """One of torch's names for a type. None where each model runs in its own, or in float16 for lack of bfloat16."""
    if chosen := next((dtype for flag, dtype in _BY_FLAG.items() if flag in launch.flags), None):
        return chosen
    card = launch.card
    if card and card.compute_capability == (7, 5) and any(name in card.name for name in _NO_TENSOR_CORES):
        return "float32"
    return None
