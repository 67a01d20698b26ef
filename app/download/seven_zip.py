"""Unpacks a .7z with 7-Zip itself: the portable ComfyUI uses the BCJ2 filter, which py7zr cannot read."""

import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from app.core.children import started
from app.core.errors import SageUpError
from app.core.events import Monitor, Progress
from app.core.i18n import _

_POLL_SECONDS = 0.1


def unpack(seven_zip: Sequence[str | Path], archive: Path, folder: Path, monitor: Monitor) -> None:
    """Unpacks an archive into `folder`, which must exist. 7-Zip keeps members from climbing out of it."""
    label = _("Unpacking {name}").format(name=archive.name)
    # -p gives an empty password, so that an encrypted archive fails and does not ask.
    command = [*seven_zip, "x", "-y", "-p", "-bsp1", "-bso0", "--", archive.absolute()]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "output")
        with log.open("wb") as output, log.open("rb") as reader, started(command, output, cwd=folder) as process:
            while process.poll() is None:
                monitor.check_cancelled()
                if percents := re.findall(rb"(?<![\w.])(\d{1,2})%", reader.read()):
                    monitor.emit(Progress(label, int(percents[-1]), 100))
                time.sleep(_POLL_SECONDS)
    if process.returncode:
        raise SageUpError(
            _("{file} could not be unpacked.").format(file=archive.name),
            _("Check that the disk has room and that no virus scanner blocked it, then try again."),
        )
    monitor.emit(Progress(label, 100, 100))
