"""The wheel that provides `import sageattention` on our kernels."""

import importlib
import inspect
import sys

import pytest

pytest.importorskip("torch")

import torch

from app.kernels_bundle.packing import SAGE_STAND_IN, bundled_wheel
from sageup_kernels import UnsupportedCall
from sageup_kernels.probes.cases import Case, Inputs, reference, relative_error


@pytest.fixture
def sage(tmp_path, monkeypatch):
    wheel = tmp_path / bundled_wheel(SAGE_STAND_IN).filename
    wheel.write_bytes(bundled_wheel(SAGE_STAND_IN).content)
    monkeypatch.syspath_prepend(wheel)
    yield importlib.import_module("sageattention")
    del sys.modules["sageattention"], sys.modules["sageattention.core"]


def test_comfyui_will_hand_it_masks(sage):
    assert "attn_mask" in inspect.signature(sage.sageattn).parameters


@pytest.mark.parametrize("option", [{"return_lse": True}, {"dropout_p": 0.1}])
def test_options_that_would_change_the_result_are_refused(sage, option):
    with pytest.raises(UnsupportedCall, match="stand-in"):
        sage.sageattn(*Case("normal", (1, 1, 8, 8, 64)).inputs("cpu")[:3], **option)


def test_every_function_as_nodes_call_it(sage, gpu):
    inputs = Case("masked", (2, 4, 200, 300, 128), pattern="key-mask").inputs()
    for name in set(sage.__all__) - {"sageattn_varlen"}:
        by_row = (tensor.transpose(1, 2) for tensor in inputs[:3])
        options = {"attn_mask": inputs.mask, "is_causal": False, "smooth_k": False, "pv_accum_dtype": "fp32"}
        out = getattr(sage, name)(*by_row, tensor_layout="NHD", sm_scale=0.05, **options)
        assert relative_error(out.transpose(1, 2), reference(inputs, 0.05)) < 0.02, name


def test_sequences_laid_end_to_end(sage, gpu):
    q, k, v, _ = Case("normal", (1, 4, 300, 500, 128)).inputs()
    bounds = torch.tensor([0, 100, 300], device="cuda"), torch.tensor([0, 350, 500], device="cuda")
    out = sage.sageattn_varlen(*(tensor[0].transpose(0, 1) for tensor in (q, k, v)), *bounds, 200, 350)
    parts = (
        Inputs(q[:, :, :100], k[:, :, :350], v[:, :, :350]),
        Inputs(q[:, :, 100:], k[:, :, 350:], v[:, :, 350:]),
    )
    assert relative_error(out.transpose(0, 1)[None], torch.cat(list(map(reference, parts)), dim=2)) < 0.02
