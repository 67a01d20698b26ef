"""Packs the code that runs in the user's Python, the same bytes every time."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from app import __version__

BUNDLE_DIR = Path(__file__).parent
KERNELS = "sageup-kernels"
SAGE_STAND_IN = "sageup-sageattention"
"""Provides `import sageattention` and `import sageattn3` on our kernels, where no upstream wheel fits."""

_SOURCES = {
    KERNELS: ("sageup_kernels", "sageup_kernels", "INT8 attention, compiled by the NVRTC inside torch"),
    SAGE_STAND_IN: ("sage_stand_in", "sageattention", "SageAttention's functions on SageUp's kernels"),
}
_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: sageup\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class BundledWheel:
    name: str
    version: str
    filename: str
    content: bytes


def source_files(folder: str) -> dict[str, bytes]:
    """The files of one bundled package, by their relative POSIX path."""
    top = BUNDLE_DIR / folder
    paths = (path for path in top.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return dict(sorted((path.relative_to(top).as_posix(), path.read_bytes()) for path in paths))


def version_of(files: Mapping[str, bytes]) -> str:
    """Carries a digest of the files, so that changed code is always seen as another version."""
    digest = hashlib.sha256()
    for name, content in files.items():
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return f"{__version__}+h{digest.hexdigest()[:8]}"


@cache
def bundled_wheel(name: str) -> BundledWheel:
    folder, package, summary = _SOURCES[name]
    files = {f"{package}/{path}": content for path, content in source_files(folder).items()}
    if name == SAGE_STAND_IN:
        files |= source_files("sage3_stand_in")  # a module beside the package
    version = version_of(files)
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: {summary}\nRequires-Python: >=3.10\n"
    files |= {f"{info}/METADATA": metadata.encode(), f"{info}/WHEEL": _WHEEL_FILE}
    files[f"{info}/RECORD"] = _record(files) + f"{info}/RECORD,,\n".encode()

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for path, content in files.items():
            member = zipfile.ZipInfo(path)
            member.create_system = 3  # the default depends on the packing machine
            member.external_attr = 0o100644 << 16
            wheel.writestr(member, content)
    return BundledWheel(name, version, f"{stem}-py3-none-any.whl", archive.getvalue())


def _record(files: Mapping[str, bytes]) -> bytes:
    def row(path: str, content: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        return f"{path},sha256={digest},{len(content)}\n"

    return "".join(row(path, content) for path, content in files.items()).encode()
