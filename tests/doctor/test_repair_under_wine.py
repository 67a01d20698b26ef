"""Each fault is really caused in a Windows Python, read from what that prints, repaired, and undone."""

import ast
import hashlib
import io
import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace

import pytest

from app.catalog.index import curated_index
from app.core.events import Monitor
from app.core.plan import Artifact, Origin
from app.download.cache import add_to_cache
from app.jobs.doctor import diagnose_folder, diagnose_log
from app.jobs.repair import propose_repair, repair
from app.jobs.undo import undo
from app.resolver.rules import TRITON
from tests.support.trees import snapshot
from tests.support.wheels import unpack_like_pip
from tests.support.windows_wheels import windows_wheel

SITE = "python_embeded/Lib/site-packages"
COMPILE_START = "from torch._inductor.codecache import CacheBase; CacheBase.get_system(); print('answer', 42)"
OLD_TRITON = "3.2.0.post21"
BUILD = '''
from triton.runtime.build import compile_module_from_src
print("answer", compile_module_from_src("""#include <Python.h>
static PyMethodDef methods[] = {{0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", "42", -1, methods};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
""", "tiny").__doc__)
'''
# ComfyUI as a whole does not run under Wine. Its own option parser and its own import of Sage do.
SAGE_START = """
import logging, os, sys, types
sys.path.insert(0, os.path.dirname(__file__))
import comfy.options
comfy.options.enable_args_parsing()
from comfy.cli_args import args
model_management = types.SimpleNamespace(sage_attention_enabled=lambda: args.use_sage_attention)
{guard}
print("answer 42")
"""


class Portable:
    def __init__(self, wine_rig, folder):
        self.rig, self.root, self._caches = wine_rig, folder / "portable", folder / "caches"
        subprocess.run(["cp", "-a", "--link", wine_rig / "ComfyUI_windows_portable", self.root], check=True)
        self.site = self.root / SITE
        version = (self.site / "torch/version.py").read_text()
        subprocess.run(["rm", "-r", *(self.site / name for name in ("torch", "sympy", "networkx"))], check=True)
        self.write(f"{SITE}/torch/version.py", version)  # the rest is only slow to hash
        self.write("ComfyUI/main.py", BUILD)
        self.triton = next(wine_rig.glob("wheels/triton_windows*"))
        self.index = curated_index()

    def offer(self, triton):
        """Puts it into the download cache, as the only Triton that the index knows."""
        wheel = next(wheel for wheel in curated_index().wheels if wheel.filename == triton.name)
        add_to_cache(wheel.artifact, triton, Monitor())
        self.index = replace(self.index, wheels=(wheel, *(each for each in self.index.wheels if each.name != TRITON)))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # it is a hard link into the rig
        path.write_text(text)

    def add_headers(self):
        for name in ("include", "libs"):
            shutil.copytree(self.rig / "python" / name, self.root / "python_embeded" / name)

    def run(self, *command):
        shutil.rmtree(self._caches, ignore_errors=True)
        # The rig's wrapper lets Python write bytecode unless it is sent elsewhere.
        env = {"TRITON_CACHE_DIR": f"Z:{self._caches}", "PYTHONPYCACHEPREFIX": f"Z:{self._caches}-bytecode"}
        return subprocess.run(
            [self.rig / "bin/wine", *command],
            cwd=self.root,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        ).stdout

    def start(self, launcher="run_nvidia_gpu.bat"):
        return self.run("cmd", "/c", launcher)

    def pip_list(self):
        return self.run("python_embeded/python.exe", "-s", "-m", "pip", "list", "--disable-pip-version-check")

    def cure(self, cause, output, launcher="run_nvidia_gpu.bat"):
        before = snapshot(self.root)
        assert b"answer 42" not in output
        assert [each.id for each in diagnose_log(output, Monitor()).causes] == [cause], output
        assert [each.id for each in diagnose_folder(self.root, Monitor()).causes] == [cause]
        repair(propose_repair(diagnose_folder(self.root, Monitor(), log=output)), Monitor(), offline=True)
        output = self.start(launcher)
        assert b"answer 42" in output, output
        assert diagnose_folder(self.root, Monitor()).causes == ()
        undo(self.root, Monitor())
        assert snapshot(self.root) == before


@pytest.fixture
def portable(wine_rig, tmp_path, monkeypatch):
    """The rig's own Triton and headers are in the download cache, and the index knows them."""
    made, packed = Portable(wine_rig, tmp_path), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in (*(wine_rig / "python/include").rglob("*.h"), *(wine_rig / "python/libs").iterdir()):
            archive.write(path, path.relative_to(wine_rig / "python").as_posix())
    headers = Artifact("headers.zip", Origin.URL, sha256=hashlib.sha256(packed.getvalue()).hexdigest())
    add_to_cache(headers, packed.getvalue(), Monitor())
    made.offer(made.triton)
    rules = replace(made.index.rules, headers=dict.fromkeys(made.index.rules.headers, headers))
    monkeypatch.setattr("app.jobs.repair.current_index", lambda: replace(made.index, rules=rules))
    for name in ("CC", "CUDA_PATH", "CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)
    yield made
    shutil.rmtree(made.root)


def test_missing_headers(portable):
    unpack_like_pip(portable.triton, portable.site)
    portable.cure("python-headers-missing", portable.start())


def test_a_broken_cc(portable, monkeypatch):
    unpack_like_pip(portable.triton, portable.site)
    portable.add_headers()
    monkeypatch.setenv("CC", r"C:\Program Files\Microsoft Visual Studio\2022\BuildTools\bin\cl.exe")
    portable.cure("cc-env-broken", portable.start(), "run_nvidia_gpu_repaired.bat")


def test_both_tritons(portable, wine_rig):
    """Early Windows builds went by the name triton."""
    unpack_like_pip(portable.triton, portable.site)
    unpack_like_pip(windows_wheel(wine_rig, "triton_windows", OLD_TRITON), portable.site)
    info = portable.site / "triton-3.2.0.dist-info"
    (portable.site / f"triton_windows-{OLD_TRITON}.dist-info").rename(info)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: triton\nVersion: 3.2.0\n")
    portable.add_headers()
    portable.cure("triton-duplicate", portable.start() + portable.pip_list())


def test_a_triton_that_does_not_fit_torch(portable, wine_rig):
    """Before it compiles anything, torch 2.8 asks Triton for a name that later ones lack."""
    shutil.rmtree(portable.site / "torch")
    with zipfile.ZipFile(windows_wheel(wine_rig, "torch", "2.8.0")) as torch:
        code = [name for name in torch.namelist() if re.fullmatch(r"torch/.*\.(py|pyd|dll)", name)]
        torch.extractall(portable.site, code)
    for name in ("sympy", "networkx"):
        (portable.site / name).symlink_to(wine_rig / "ComfyUI_windows_portable" / SITE / name)
    unpack_like_pip(portable.triton, portable.site)
    portable.add_headers()
    portable.offer(windows_wheel(wine_rig, "triton_windows", "3.4.0.post21"))
    portable.write("ComfyUI/main.py", COMPILE_START)
    portable.cure("triton-torch-mismatch", portable.start())


def test_the_sage_flag_with_no_package(portable, comfy_rig):
    code = comfy_rig / "ComfyUI/comfy"
    for name in ("options.py", "cli_args.py"):
        portable.write(f"ComfyUI/comfy/{name}", (code / name).read_text())
    statements = map(ast.unparse, ast.parse((code / "ldm/modules/attention.py").read_text()).body)
    guard = next(statement for statement in statements if "from sageattention import" in statement)
    portable.write("ComfyUI/main.py", SAGE_START.format(guard=guard))
    launcher = (portable.root / "run_nvidia_gpu.bat").read_text()
    portable.write("run_nvidia_gpu.bat", launcher.replace("-build", "-build --use-sage-attention"))
    portable.cure("sage-not-installed", portable.start(), "run_nvidia_gpu_repaired.bat")
