"""Tiny real wheels, and installs to put them in."""

import base64
import hashlib
import zipfile

from app.core.events import Monitor
from app.jobs.add import add, plan_add


def make_wheel(folder, name="demo", version="1.0", files=None, tag="py3-none-any", metadata="", tamper=None):
    """`tamper` may change the dict of members after RECORD has been made."""
    stem = f"{name.replace('-', '_')}-{version}"
    files = {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files
    members = {path: content.encode() if isinstance(content, str) else content for path, content in files.items()}
    members[f"{stem}.dist-info/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}".encode()
    )
    members[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode()
    rows = [f'"{path}",sha256={_digest(content)},{len(content)}\n' for path, content in members.items()]
    members[f"{stem}.dist-info/RECORD"] = "".join([*rows, f"{stem}.dist-info/RECORD,,\n"]).encode()
    if tamper:
        tamper(members)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return path


def _digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def add_wheels(root, *wheels, monitor=None):
    return add(plan_add(root, wheels), monitor or Monitor())


def unpack_like_pip(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
