"""The licence notices of all that the frozen app holds. Runs in the Python that froze it.

python notices.py OUTPUT
"""

import json
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_BUILD_ONLY = {"altgraph", "pefile", "pyinstaller-hooks-contrib", "setuptools"}
_QT = """SageUp uses Qt and Qt for Python (PySide6, Shiboken6), copyright The Qt Company Ltd and other contributors,
unmodified, under the GNU Lesser General Public License version 3. They are separate libraries in _internal\\PySide6
and _internal\\shiboken6, which you may replace. Their source code is at https://download.qt.io/."""


def _sections() -> Iterator[tuple[str, str]]:
    base = Path(sys.base_prefix)
    yield f"Python {sys.version.split()[0]}", _read(next(base.glob("LICENSE*.txt")))
    # python.org's licence file covers the libraries that come with Python; conda keeps them as packages.
    if records := [json.loads(_read(path)) for path in sorted(base.glob("conda-meta/*.json"))]:
        lines = (f"{record['name']} {record['version']}: {record.get('license', '')}" for record in records)
        yield "Libraries that come with this Python", "\n".join(lines)
    for package in sorted(metadata.distributions(), key=lambda package: package.name.lower()):
        if package.name.lower().replace("_", "-") not in _BUILD_ONLY:
            yield f"{package.name} {package.version}", _licence_of(package)
    yield "Qt", _QT
    for path in sorted(Path(__file__).with_name("licenses").iterdir()):
        yield path.stem, _read(path)


def _licence_of(package: metadata.Distribution) -> str:
    fields = package.metadata
    classifiers = [line for line in fields.get_all("Classifier", []) if line.startswith("License")]
    name = fields.get("License-Expression") or fields.get("License") or "\n".join(classifiers)
    files = [file for file in package.files or () if _LICENCE_FILE.search(file.name) and ".py" not in file.suffix]
    return "\n\n".join([name, *(_read(Path(file.locate())) for file in files)])


def _read(path: Path) -> str:
    return path.read_text("utf-8", "replace").strip()


if __name__ == "__main__":
    text = "\n\n".join(f"{'=' * 79}\n{title}\n{'=' * 79}\n\n{body}" for title, body in _sections())
    Path(sys.argv[1]).write_text(f"SageUp includes the following software.\n\n{text}\n", "utf-8")
