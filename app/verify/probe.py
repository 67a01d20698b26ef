"""Runs one probe in the user's Python, where a crash or a hang is just another result."""

import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from app.comfy.comfyui import ComfyUI
from app.comfy.trial import probe_environment
from app.core.children import Finished, run_child
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.core.machine import Layout
from app.core.resources import resource_path
from app.kernels_bundle.packing import BUNDLE_DIR
from app.kernels_bundle.sageup_kernels.table import CheckRecord, KindRecord, TimeRecord

Record = dict[str, Any]

TIME_LIMIT_SECONDS = 600
# An embedded Python ignores PYTHONPATH, so the app's copy of the probes is put on the path by hand.
_START = """
import runpy, sys
if folder := sys.argv.pop(1):
    sys.path.insert(0, folder)
runpy.run_module("sageup_kernels.probes", run_name="__main__")
"""


@dataclass(frozen=True)
class Probed:
    records: tuple[Record, ...]
    finished: Finished

    def of_type(self, wanted: str) -> list[Record]:
        return [record for record in self.records if record["type"] == wanted]

    @property
    def checks(self) -> list[CheckRecord]:
        return cast(list[CheckRecord], self.of_type("check"))

    @property
    def kinds(self) -> list[KindRecord]:
        return cast(list[KindRecord], self.of_type("kind"))

    @property
    def timings(self) -> list[TimeRecord]:
        """The times that were really measured. A clock that failed must not win a race."""
        return [each for each in cast(list[TimeRecord], self.of_type("time")) if 0 < each["ms"] < math.inf]

    @property
    def fingerprint(self) -> dict[str, str | None]:
        """The card and versions that the probe saw. Empty if torch could not be imported."""
        return next((record["fingerprint"] for record in self.of_type("machine")), {})

    @property
    def fault(self) -> str | None:
        """Why the probe did not reach its end."""
        if self.of_type("done"):
            return None
        if self.finished.exit_code is None:
            return _("It did not finish within the time limit.")
        return _("It stopped with exit code {code}: {message}").format(
            code=self.finished.exit_code, message=last_error(self.finished.output)
        )


def last_error(output: str) -> str:
    """The line that says what went wrong, without the traceback around it."""
    lines = [line for line in output.splitlines() if line.strip()]
    fatal = [line for line in lines if line.startswith(("Fatal Python error", "Windows fatal exception"))]
    telling = fatal or [line for line in lines if not line[0].isspace()]
    return telling[-1][:500] if telling else ""


def run_probe(layout: Layout, name: str, monitor: Monitor, *, installed_copy: bool = False) -> Probed:
    """Runs the probe on the card that ComfyUI uses, and in its environment.

    With `installed_copy`, the probe comes from the user's own `sageup_kernels`, and so proves that one.
    """
    shapes = json.loads(resource_path("model_shapes.json").read_text(encoding="utf-8"))["shapes"]
    with tempfile.TemporaryDirectory(prefix="sageup-probe-", ignore_cleanup_errors=True) as folder:
        request, records = Path(folder, "request.json"), Path(folder, "records.jsonl")
        request.write_text(json.dumps({"probe": name, "models": [shape for shape in shapes if shape["race"]]}))
        records.touch()
        source = "" if installed_copy else str(BUNDLE_DIR)
        command: list[str | Path] = [layout.python, "-s", "-c", _START, source, request, records]
        # A fresh Triton cache, so that this Python's compiler and headers are what is tested.
        env = probe_environment(ComfyUI.of(layout).launch) | {"TRITON_CACHE_DIR": str(Path(folder, "triton-cache"))}
        try:
            finished = run_child(command, cwd=Path(folder), time_limit=TIME_LIMIT_SECONDS, monitor=monitor, env=env)
        except OSError as error:
            raise SageUpError(
                _("ComfyUI's Python could not be started: {reason}").format(reason=error),
                _("Check that ComfyUI itself starts, then try again."),
            ) from error
        return Probed(read_records(records.read_bytes()), finished)


def read_records(content: bytes) -> tuple[Record, ...]:
    """Reads a probe's records up to the first damaged line, so that incomplete findings never count as done."""
    records = []
    for line in content.split(b"\n")[:-1]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            break
        if not (isinstance(record, dict) and isinstance(record.get("type"), str)):
            break
        records.append(record)
    return tuple(records)
