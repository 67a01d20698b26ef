"""The flags that the user starts ComfyUI with."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from app.comfy.managers import roaming
from app.core.machine import Layout, Machine
from app.detect.files import read_bytes, read_json

Flags = dict[str, list[str]]
"""Each flag with its values."""

_LAUNCHERS = ("run_nvidia_gpu.bat", "Start ComfyUI.bat", "run_amd_gpu.bat", "run_cpu.bat")
_ATTENTION = re.compile(r"--use-.*-attention")
_DEVICES = frozenset({"--cpu", "--gpu-only", "--highvram", "--normalvram", "--lowvram", "--novram", "--directml"})


def parse_flags(words: Sequence[str]) -> Flags:
    flags: Flags = {}
    values: list[str] = []
    for word in words:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            values = flags[name] = flags.get(name, []) if name == "--extra-model-paths-config" else []
            values += [value] if equals else []
        else:
            values.append(word)
    return flags


def known_flags(layout: Layout) -> frozenset[str]:
    """Older ComfyUI versions refuse the flags that they lack."""
    try:
        source = (layout.comfy_dir / "comfy/cli_args.py").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return frozenset()
    return frozenset(re.findall(r"""["'](--[\w-]+)["']""", source))


def as_words(flags: Flags) -> list[str]:
    return [word for name, values in flags.items() for word in (name, *values)]


def combined(machine: Machine, usual: Flags, given: Flags) -> Flags:
    """ComfyUI refuses two flags of one group, so a given one replaces the usual one."""
    if any(map(_ATTENTION.fullmatch, given)):
        usual = {name: values for name, values in usual.items() if not _ATTENTION.fullmatch(name)}
    if _DEVICES & given.keys():
        return {name: values for name, values in usual.items() if name not in _DEVICES} | given
    if _has_card(machine) or "--directml" in usual:
        return usual | given
    return combined(machine, usual, given | {"--cpu": []})


def usual_flags(machine: Machine, layout: Layout) -> Flags:
    """From the launcher's own records, for when ComfyUI is not running."""
    flags = parse_flags(_recorded_words(layout, _has_card(machine)))
    if layout.custom_nodes.parent != layout.comfy_dir:
        flags.setdefault("--base-directory", [str(layout.custom_nodes.parent)])
    if layout.kind == "desktop":
        lists = (roaming() / "Comfy Desktop/shared_model_paths.yaml", roaming() / "ComfyUI/extra_models_config.yaml")
        if models := [str(path) for path in lists if read_bytes(path, 1)]:
            flags.setdefault("--extra-model-paths-config", models)
    return flags


def output_folder(layout: Layout, flags: Flags, start_folder: Path) -> Path:
    if flags.get("--output-directory"):
        return start_folder / flags["--output-directory"][0]
    base = start_folder / flags["--base-directory"][0] if flags.get("--base-directory") else layout.comfy_dir
    return base / "output"


def launcher_words(script: bytes, folder: Path) -> list[str]:
    """What follows main.py in a batch file."""
    text = script.decode("utf-16" if script[:2] == b"\xff\xfe" else "utf-8-sig", "replace")
    for line in re.sub(r"\^\r?\n", " ", text).splitlines():
        if "main.py" in line and not re.match(r"\s*(@?rem\s|::|@?echo\s)", line, re.IGNORECASE):
            words = _split(line.partition("main.py")[2].removeprefix('"'))
            words = [os.path.expandvars(word.replace("%~dp0", f"{folder}{os.sep}")) for word in words]
            end = next((index for index, word in enumerate(words) if re.match(r"[&|]|\d?>", word)), None)
            return [word for word in words[:end] if not re.fullmatch(r"%(\*|\d|\w+%)", word)]
    return []


def _recorded_words(layout: Layout, has_card: bool) -> list[str]:
    if layout.kind == "desktop":
        records = _objects(read_json(roaming() / "Comfy Desktop/installations.json"))
        ours = (str(layout.root), str(layout.comfy_dir.parent))
        return next((_split(str(one.get("launchArgs") or "")) for one in records if one.get("installPath") in ours), [])
    if layout.kind == "stability-matrix":
        settings = read_json(layout.root.parent.parent / "settings.json")
        packages = _objects(settings.get("InstalledPackages") if isinstance(settings, dict) else None)
        named = (one for one in packages if re.split(r"[\\/]", str(one.get("LibraryPath")))[-1] == layout.root.name)
        return [word for one in named for option in _objects(one.get("LaunchArgs")) for word in _option_words(option)]
    scripts = (read_bytes(layout.root / name) for name in (_LAUNCHERS if has_card else _LAUNCHERS[-1:]))
    return launcher_words(next(filter(None, scripts), b""), layout.root)


def _option_words(option: dict[str, object]) -> list[str]:
    name, value = str(option.get("Name") or ""), option.get("OptionValue")
    if value is True:
        return _split(name)
    if value in (None, False, ""):
        return []
    return [*_split(name), str(value)] if name else _split(str(value))


def _objects(value: object) -> list[dict[str, object]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _split(line: str) -> list[str]:
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|[^\s"])+', line)]


def _has_card(machine: Machine) -> bool:
    torch = machine.packages.get("torch", "")
    return "+cpu" not in torch and (machine.gpu is not None or "+rocm" in torch or "+xpu" in torch)
