"""Reads the files that start ComfyUI, and words corrected copies. The user's own are never rewritten."""

import difflib
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from app.comfy.flags import known_flags
from app.core.machine import Layout
from app.detect.files import is_file, names_in, read_bytes

SAGE_FLAG, FLASH_FLAG = "--use-sage-attention", "--use-flash-attention"
REPAIRED = "_repaired"

_USUAL = ("run_nvidia_gpu.bat", "Start ComfyUI.bat")
_START = re.compile(
    r"^(?![ \t]*(?:@?rem\s|::|#|@?echo\s))[^\r\n]*\bmain\.py\"?((?:[^\r\n]*[\^\\]\r?\n)*[^\r\n]*)", re.I | re.M
)
_WORD = re.compile(r"""(?:"[^"\r\n]*"|[^\s"])+""")
_SETTING = re.compile(r"""^[ \t]*@?(?:set|export)[ \t]+"?(\w+)=([^\r\n]*)(?:\r?\n)?""", re.I | re.M)
_DASHES = "-–—"
_SIMILAR = 0.85


@dataclass(frozen=True)
class Mistake:
    start: int
    end: int
    written: str
    meant: str
    """Empty if no known option is like it."""


@dataclass(frozen=True)
class Launcher:
    path: Path
    text: str
    mistakes: tuple[Mistake, ...] = ()

    @property
    def flags(self) -> set[str]:
        """As they were meant."""
        written = {word.group() for word in _arguments(self.text)}
        return written | {flag for mistake in self.mistakes for flag in mistake.meant.split()}

    @property
    def settings(self) -> dict[str, str]:
        return {match[1].upper(): match[2].strip().strip('"') for match in _SETTING.finditer(self.text)}

    def corrected(self, without_flags: Collection[str], without_settings: Collection[str]) -> str:
        text = self.text
        for mistake in reversed(self.mistakes):
            text = text[: mistake.start] + mistake.meant + text[mistake.end :]
        for word in reversed(list(_arguments(text))):
            if word.group() in without_flags:
                text = text[: word.start()].removesuffix(" ") + text[word.end() :]
        text = _SETTING.sub(lambda match: "" if match[1].upper() in without_settings else match[0], text)
        if self.path.suffix.lower() != ".sh":
            return "".join(f'@set "{name}="\r\n' for name in without_settings) + text
        shebang = text.partition("\n")[0] + "\n" if text.startswith("#!") else ""
        return shebang + "".join(f"unset {name}\n" for name in without_settings) + text.removeprefix(shebang)


def find_launchers(layout: Layout) -> list[Launcher]:
    """The usual one first. One that has a repaired copy is left out, unless it has been edited since."""
    known, found = known_flags(layout), []
    for folder in dict.fromkeys((layout.root, layout.root / "advanced", layout.comfy_dir)):
        for path in (folder / name for name in names_in(folder) if name.lower().endswith((".bat", ".cmd", ".sh"))):
            text = _text_of(path)
            if _START.search(text) and not is_superseded(path):
                found.append(Launcher(path, text, tuple(_mistakes(text, known))))
    return sorted(found, key=lambda each: (each.path.name.replace(REPAIRED, "") not in _USUAL, "--cpu" in each.flags))


def new_launcher(layout: Layout) -> Launcher:
    """For an install that has none."""
    python, main = (os.path.relpath(path, layout.root) for path in (layout.python, layout.comfy_dir / "main.py"))
    if not layout.is_windows:
        command = shlex.join([f"./{python}", main])
        return Launcher(layout.root / "run_comfyui.sh", f'#!/bin/sh\ncd "$(dirname "$0")"\n{command} "$@"\n')
    command = f'".\\{python}" -s "{main}" --auto-launch'.replace("/", "\\")
    return Launcher(layout.root / "run_comfyui.bat", f'@cd /d "%~dp0"\r\n{command}\r\npause\r\n')


def repaired_path(path: Path) -> Path:
    return path.with_stem(path.stem.removesuffix(REPAIRED) + REPAIRED)


def settings_of(launcher: Launcher | None, inherited: Mapping[str, str]) -> dict[str, str]:
    """The environment that ComfyUI gets."""
    return {name: value for name, value in {**inherited, **(launcher.settings if launcher else {})}.items() if value}


def is_superseded(path: Path) -> bool:
    copy = repaired_path(path)
    return copy != path and is_file(copy) and copy.stat().st_mtime >= path.stat().st_mtime


def _text_of(path: Path) -> str:
    content = read_bytes(path, 2**18)
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", "surrogateescape")


def _arguments(text: str) -> Iterator[re.Match[str]]:
    for line in _START.finditer(text):
        for word in _WORD.finditer(text, *line.span(1)):
            if re.match(r"\d?[&|<>#]", word.group()):
                break
            yield word


def _mistakes(text: str, known: frozenset[str]) -> Iterator[Mistake]:
    words = list(_arguments(text))
    for number, word in enumerate(words):
        flag, equals, value = word.group().partition("=")
        if flag[:1] not in tuple(_DASHES) or re.match(r"-[\d.]|-h$", flag) or re.search(r"[%$!]", flag):
            continue
        following = words[number + 1 :]
        end = word.end()
        if not flag.strip(_DASHES) and following:  # "-- use-sage-attention"
            flag, end = flag + following[0].group(), following[0].end()
        elif _is_accepted(flag, known):
            continue
        meant = _meant("--" + flag.lstrip(_DASHES).lower(), known or frozenset({SAGE_FLAG, FLASH_FLAG}))
        if meant == flag == word.group() or not (meant or known):
            continue
        if not meant or len(flag) > len(meant) + 2:  # the words after it have lost their owner
            end = _end_of_values(text, end, following)
        yield Mistake(word.start(), end, text[word.start() : end], meant + equals + value if meant else "")


def _is_accepted(flag: str, known: frozenset[str]) -> bool:
    """argparse also takes the start of an option, if only one starts so."""
    return flag in known or (flag.startswith("--") and sum(other.startswith(flag) for other in known) == 1)


def _meant(flag: str, known: frozenset[str]) -> str:
    parts = ["--" + part for part in flag.split("--") if part]
    if parts and known.issuperset(parts):
        return " ".join(parts)
    start = max((other for other in known if flag.startswith(other)), key=len, default="")
    if start and not flag.removeprefix(start).startswith("-"):  # the next line has run into it
        return start
    # A similar option may do the opposite, or pick another attention: only a slip of a letter or two is mended.
    alike = difflib.get_close_matches(flag.replace("_", "-"), sorted(known), 1, _SIMILAR)
    slips = sum(line[0] != " " for line in difflib.ndiff(flag.replace("_", "-"), alike[0])) if alike else 0
    same_numbers = alike and re.findall(r"\d+", flag) == re.findall(r"\d+", alike[0])
    return alike[0] if same_numbers and slips <= 3 else ""


def _end_of_values(text: str, end: int, following: list[re.Match[str]]) -> int:
    for word in following:
        if word.group()[0] in _DASHES + "%$^\\" or "\n" in text[end : word.start()]:
            break
        end = max(end, word.end())
    return end
