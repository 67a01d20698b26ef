"""Every tiling for every card, and the default ones on each NVRTC that users have. No GPU is needed."""

import itertools
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest

pytest.importorskip("torch")

from app import BUNDLE_DIR
from sageup_kernels import KernelError
from sageup_kernels.jit.card import compiled_image
from sageup_kernels.jit.nvrtc import Nvrtc
from sageup_kernels.jit.spec import Type, shared_memory_limit
from sageup_kernels.ops.attention.variants import (
    SPARSE_HEAD_DIMS,
    WGMMA_HEAD_DIMS,
    Variant,
    sparse_tiling,
    tilings,
)
from sageup_kernels.ops.conv.variants import INT8, layer_variant
from sageup_protocol.operations import OPERATIONS
from sageup_runtime import operations

VERSIONS = ("12.4", "12.8", "13.0")
ARCHS = (75, 80, 86, 89, 90, 120)
HEAD_DIMS = (40, 64, 80, 96, 128, 160, 256)
# The other options ride on the tilings that are not the default, so that each is compiled for each card too.
OPTIONS = (
    {"element": Type.FLOAT},
    {"aligned": False},
    {"causal": True},
    {"row_mask": Type.BOOL},
    {"row_mask": Type.HALF, "causal": True},
    {"row_mask": Type.FLOAT, "element": Type.FLOAT, "aligned": False},
)


def library(rig, version):
    return next((rig / version).glob("nvidia/*/lib/libnvrtc.so.*"))


@cache
def compiler(rig, version):
    return Nvrtc(library(rig, version))


def spilled_bytes(nvrtc, variant, arch):
    log = nvrtc.compile(variant.spec().source(), nvrtc.target(arch, variant.spec().this_arch_only)).log
    spills = dict(re.findall(r"Function properties for (\w+)\n.*?(\d+) bytes spill stores", log))
    assert spills.keys() == set(variant.spec().entries)
    assert "serialized" not in log  # how the assembler says that it gave up on asynchronous wgmma
    return {kernel: int(count) for kernel, count in spills.items() if int(count)}


def default_variant(family, arch, dim):
    """In the type that the models with this head dim use on this card."""
    return Variant(tilings(family, arch, dim)[0], dim, Type.BFLOAT if dim >= 96 and arch >= 80 else Type.HALF)


KNOWN_CARDS = [pair for pair in itertools.product(VERSIONS, ARCHS) if pair != ("12.4", 120)]
# Every card on the newest compiler, and on each older one the oldest and the newest card that it knows.
SOME_CARDS = [*((VERSIONS[-1], arch) for arch in ARCHS), ("12.4", 75), ("12.4", 90), ("12.8", 75), ("12.8", 120)]


@pytest.mark.parametrize(("version", "arch"), KNOWN_CARDS)
def test_the_default_tilings_spill_no_registers(nvrtc_rig, version, arch):
    nvrtc = compiler(nvrtc_rig, version)
    spills = {dim: spilled_bytes(nvrtc, default_variant("mma", arch, dim), arch) for dim in HEAD_DIMS}
    assert {dim: spilled for dim, spilled in spills.items() if spilled} == {}


@pytest.mark.parametrize("version", VERSIONS)
def test_the_wgmma_family_keeps_its_accumulators_in_registers(nvrtc_rig, version):
    for dim in WGMMA_HEAD_DIMS:
        assert spilled_bytes(compiler(nvrtc_rig, version), default_variant("wgmma", 90, dim), 90) == {}


@pytest.mark.parametrize(("version", "arch"), SOME_CARDS)
def test_the_other_tilings_and_options_compile(nvrtc_rig, version, arch):
    nvrtc = compiler(nvrtc_rig, version)
    others = [Variant(tiling, dim, Type.BFLOAT) for dim in HEAD_DIMS for tiling in tilings("mma", arch, dim)[1:]]
    for variant, options in zip(others, OPTIONS, strict=True):
        assert nvrtc.compile(replace(variant, **options).spec().source(), f"sm_{arch}").image.startswith(b"\x7fELF")


def sparse_variant(family, arch, dim):
    return replace(default_variant(family, arch, dim), tiling=sparse_tiling(family, arch, dim), sparse=True)


@pytest.mark.parametrize(("version", "arch"), SOME_CARDS)
def test_the_sparse_kernels_compile_and_their_loop_spills_nothing(nvrtc_rig, version, arch):
    for dim in SPARSE_HEAD_DIMS if version == VERSIONS[-1] else (128,):
        assert "attend" not in spilled_bytes(compiler(nvrtc_rig, version), sparse_variant("mma", arch, dim), arch)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sparse_wgmma_kernels_and_other_options_compile(nvrtc_rig, version):
    nvrtc = compiler(nvrtc_rig, version)
    assert "attend" not in spilled_bytes(nvrtc, sparse_variant("wgmma", 90, 128), 90)
    odd = replace(sparse_variant("wgmma", 90, 64), element=Type.FLOAT, aligned=False)
    assert nvrtc.compile(odd.spec().source(), "sm_90a").image.startswith(b"\x7fELF")


@pytest.mark.parametrize("arch", [*ARCHS, 87, 100, 130])
def test_every_head_dim_has_a_tiling_that_fits_the_card(arch):
    for dim in range(8, 257, 8):
        assert 0 < max(tiling.shared_bytes(dim) for tiling in tilings("mma", arch, dim)) <= shared_memory_limit(arch)


@pytest.mark.parametrize(("version", "arch"), SOME_CARDS)
def test_what_the_gpu_test_needs_of_every_operation_compiles(nvrtc_rig, version, arch):
    """All of it for the oldest and the newest card, and a different part for each of the others."""
    specs = list(dict.fromkeys(spec for name in OPERATIONS for spec in operations.load(name).specs(arch)))
    is_whole = version == VERSIONS[-1] and arch in (ARCHS[0], ARCHS[-1])
    assert len(specs) > 40
    for spec in specs if is_whole else specs[SOME_CARDS.index((version, arch)) % 6 :: 6]:
        nvrtc = compiler(nvrtc_rig, version)
        assert nvrtc.compile(spec.source(), nvrtc.target(arch, spec.this_arch_only)).image.startswith(b"\x7fELF")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_wgmma_convolution_keeps_its_sums_in_registers(nvrtc_rig, version):
    for channels, kind in (96, Type.BFLOAT), (128, Type.HALF):
        variant = layer_variant(90, kind, kind, channels, channels, 3)
        assert variant.uses_wgmma and spilled_bytes(compiler(nvrtc_rig, version), variant, 90) == {}


@pytest.mark.parametrize("arch", [*ARCHS, 87, 100, 130])
def test_every_convolution_has_a_tiling_that_fits_the_card(arch):
    for operand, ins, outs, side in itertools.product((INT8, Type.HALF), (96, 128, 160), (16, 96, 128, 160), (1, 2, 3)):
        assert layer_variant(arch, Type.HALF, operand, ins, outs, side).fitting(arch)


def test_a_card_newer_than_the_compiler_gets_ptx(nvrtc_rig):
    nvrtc = compiler(nvrtc_rig, "12.4")
    assert nvrtc.target(120) == "compute_90"
    assert b".entry attend" in nvrtc.compile(default_variant("mma", 120, 8).spec().source(), "compute_90").image


def test_compiling_leaves_the_default_text_encoding_alone(nvrtc_rig):
    # In a process of its own, which starts from Python's own choice of locale.
    code = (
        "import locale, pathlib, sys; sys.path.insert(0, sys.argv[1]); from sageup_kernels.jit.nvrtc import Nvrtc;"
        "before = locale.getencoding(); Nvrtc(pathlib.Path(sys.argv[2])).compile('__global__ void f() {}', 'sm_89');"
        "print(before, locale.getencoding())"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    for version in VERSIONS:
        command = [sys.executable, "-c", code, BUNDLE_DIR, library(nvrtc_rig, version)]
        assert subprocess.check_output(command, env=environment | {"LANG": "C.UTF-8"}).split() == [b"UTF-8"] * 2


def test_a_compile_error_carries_the_log(nvrtc_rig):
    with pytest.raises(KernelError, match="no_such_name"):
        compiler(nvrtc_rig, "13.0").compile("int x = no_such_name;", "sm_89")


def test_code_is_cached_by_source_card_and_compiler(nvrtc_rig, monkeypatch):
    old, new, variant = compiler(nvrtc_rig, "12.4"), compiler(nvrtc_rig, "13.0"), default_variant("mma", 89, 8)
    requests = [(new, variant.spec(), "sm_89"), (new, variant.spec(), "sm_86"), (old, variant.spec(), "sm_89")]
    requests.append((new, replace(variant, causal=True).spec(), "sm_89"))
    images = [compiled_image(*request) for request in requests]
    assert len(set(images)) == len(requests)
    monkeypatch.delattr(Nvrtc, "compile")
    assert [compiled_image(*request) for request in requests] == images


def test_the_windows_nvrtc_compiles_under_wine(nvrtc_rig, wine_rig, tmp_path):
    script = tmp_path / "compile.py"
    script.write_text(
        "import pathlib, sys\n"
        "sys.path.insert(0, sys.argv[1])\n"
        "from sageup_kernels.jit import nvrtc\nfrom sageup_kernels.ops.attention import variants\n"
        "compiler = nvrtc.Nvrtc(next(nvrtc.windows_libraries(pathlib.Path(sys.argv[2]))))\n"
        "variant = variants.Variant(variants.tilings('mma', 89, 128)[0], 128, variants.Type.BFLOAT)\n"
        "print(compiler.version, compiler.compile(variant.spec().source(), 'sm_89').image[1:4].decode())\n"
    )
    folder = next((nvrtc_rig / "windows").rglob("nvrtc64_*.dll")).parent
    python = wine_rig / "ComfyUI_windows_portable/python_embeded/python.exe"
    command = [wine_rig / "bin/wine", python, "-s", "-B", script, f"Z:{BUNDLE_DIR}", f"Z:{folder}"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    assert done.stdout.split() == ["13.0", "ELF"], done.stderr
