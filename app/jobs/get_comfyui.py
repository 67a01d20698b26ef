"""For a PC with no ComfyUI: fetches the official portable for its card and unpacks it."""

import contextlib
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from app.catalog.index import curated_rules
from app.catalog.listings import reach_publishers
from app.catalog.publishers import Addresses, ListingFailed
from app.changes import disk
from app.changes.errors import explain
from app.comfy.comfyui import read_gpus
from app.comfy.layout import layout_at, locate
from app.core.errors import SageUpError
from app.core.events import Monitor, Stage
from app.core.i18n import _
from app.core.machine import Layout
from app.core.plan import Artifact
from app.core.units import format_bytes
from app.download.fetch import fetch
from app.download.seven_zip import unpack
from app.resolver.portable import portable_for
from app.resolver.published import release_assets

PORTABLE_FOLDER = "ComfyUI_windows_portable"
_USUAL_SIZE = 2_100_000_000
_UNPACKED_RATIO = 2.2


@dataclass(frozen=True)
class PortableOffer:
    artifact: Artifact
    destination: Path
    summary: str
    notes: tuple[str, ...] = ()


def offer_portable(
    folder: Path, monitor: Monitor, *, offline: bool = False, addresses: Addresses | None = None
) -> PortableOffer:
    """Changes nothing. Online, it takes the newest release that has this portable and states its hash."""
    destination = folder.absolute() / PORTABLE_FOLDER
    _require_free(destination)
    gpus, driver = read_gpus()
    rules = curated_rules()
    name, notes = portable_for(gpus[0] if gpus else None, driver, rules, arm=platform.machine() == "ARM64")
    artifact = rules.portables[name]
    if not offline:
        with contextlib.suppress(ListingFailed), reach_publishers(monitor, addresses) as publishers:
            assets = release_assets(next(publishers.release_pages(rules.comfyui_github), None))
            artifact = next((one for one in assets if one.filename == artifact.filename and one.sha256), artifact)
    if not artifact.sha256:
        notes.append(_("No checksum is known for it, so only the secure connection vouches for the download."))
    if sys.platform != "win32":
        notes.append(_("The portable ComfyUI runs on Windows only."))
    if not str(destination).isascii():
        notes.append(_("Triton can fail in a folder with non-English letters. A folder like C:\\ComfyUI is safer."))
    summary = _("Download the official portable ComfyUI (about {size}) and unpack it to {folder}.")
    size = format_bytes(artifact.size or _USUAL_SIZE)
    return PortableOffer(artifact, destination, summary.format(size=size, folder=destination), tuple(notes))


def get_portable(offer: PortableOffer, monitor: Monitor, *, offline: bool = False) -> Layout:
    """The folder appears whole or not at all."""
    parent = offer.destination.parent
    _require_free(offer.destination)
    try:
        _require_room(parent, int((offer.artifact.size or _USUAL_SIZE) * _UNPACKED_RATIO))
        seven_zip = _seven_zip(monitor, offline)
        monitor.emit(Stage(_("Downloading ComfyUI")))
        archive = fetch(offer.artifact, monitor, offline=offline)
        monitor.emit(Stage(_("Unpacking ComfyUI")))
        parent.mkdir(parents=True, exist_ok=True)
        with disk.scratch_folder(parent) as scratch:
            unpack([seven_zip], archive, scratch, monitor)
            found = next(filter(None, map(layout_at, scratch.iterdir())), None)
            if found is None or found.root.parent != scratch.resolve():
                raise SageUpError(_("{file} does not hold a portable ComfyUI.").format(file=archive.name))
            disk.move(found.root, offer.destination, fresh=True)
    except OSError as error:
        raise explain(error) from error
    return locate(offer.destination)


def _require_free(destination: Path) -> None:
    if destination.exists():
        raise SageUpError(_("{folder} is there already.").format(folder=destination), _("Choose another folder."))


def _require_room(folder: Path, needed: int) -> None:
    if shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free < needed:
        what = _("ComfyUI needs {size} of free space on that drive.").format(size=format_bytes(needed))
        raise SageUpError(what, _("Free some space, or choose another drive."))


def _seven_zip(monitor: Monitor, offline: bool) -> Path:
    if sys.platform == "win32":
        return fetch(curated_rules().unpacker, monitor, offline=offline)
    for name in ("7zz", "7z", "7za", "7zr"):
        if found := shutil.which(name):
            return Path(found)
    raise SageUpError(_("7-Zip is needed to unpack ComfyUI, and was not found."), _("Install 7-Zip and try again."))
