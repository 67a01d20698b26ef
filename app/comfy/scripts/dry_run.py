"""One pretended run of a launcher: the state that all script languages share, and the programs that they call."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from app.comfy.scripts.traced import UNKNOWN_MARK, Traced
from app.core.text import decode_text
from app.detect.files import child, is_dir, is_file, read_bytes

LARGEST_SCRIPT = 2**18
LONGEST_VALUE = 2**15
_MOST_STEPS = 3000
_DEEPEST_CALL = 12
_PYTHON = re.compile(rf"python[\d.]*[wt]?|pyw?|uv|{UNKNOWN_MARK}")
_WRAPPERS = frozenset(
    {"exec", "env", "nohup", "nice", "time", "sudo", "setsid", "taskset", "stdbuf", "screen", "tmux", "conda"}
    | {"micromamba", "mamba", "poetry", "pipenv", "pixi", "zluda", "zluda_with", "prime-run", "systemd-inhibit"}
)
_LANGUAGE_OF_SHELL = {"sh": ".sh", "bash": ".sh", "dash": ".sh", "zsh": ".sh", "powershell": ".ps1", "pwsh": ".ps1"}

Interpreter = Callable[["DryRun", Traced, Path, Sequence[Traced]], None]
"""Follows a script, given its text, its path and its arguments."""


@dataclass(frozen=True)
class Start:
    """One way in which a launcher starts a `main.py`."""

    python: Path | None
    """The Python that it names or has activated."""
    main: Path | None
    arguments: tuple[Traced, ...]
    folder: Path
    """The working folder."""
    environment: Mapping[str, str | None]
    """The variables that the launcher has changed. None is one that it has removed."""


class RunEnded(Exception):
    """Unwinds the interpreters when ComfyUI starts or the launcher ends."""

    def __init__(self, start: Start | None = None) -> None:
        self.start = start


class TooInvolved(Exception):
    """The script loops, nests or grows beyond what any real launcher does."""


class DryRun:
    def __init__(
        self, folder: Path, inherited: Mapping[str, str], interpreters: Mapping[str, Interpreter], answers: list[bool]
    ) -> None:
        self.folder = folder
        self.environment = {name: Traced.foreign(value) for name, value in inherited.items()}
        self.activated: Path | None = None
        self.answers = list(answers)
        """How each undecidable condition goes, in order. It grows as the run meets new ones."""
        self.steps = 0
        self._inherited = inherited
        self._interpreters = interpreters
        self._asked = 0
        self._depth = 0

    def decide(self, condition: bool | None) -> bool:
        """The condition's value, or else this run's answer to it. Another run will try the other answer."""
        if condition is not None:
            return condition
        if self._asked == len(self.answers):
            self.answers.append(True)
        self._asked += 1
        return self.answers[self._asked - 1]

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise TooInvolved

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > _DEEPEST_CALL:
                raise TooInvolved
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def child_process(self) -> Iterator[None]:
        """What the block does to the folder and the environment ends with it."""
        before = self.folder, dict(self.environment), self.activated
        try:
            with self.nested():
                yield
        finally:
            self.folder, self.environment, self.activated = before

    def exists(self, written: Traced, test: Callable[[Path], bool] = os.path.exists) -> bool | None:
        path = local_path(written.text, self.folder)
        return None if path is None or "*" in written.text else bool(written) and test(path)

    def change_folder(self, written: Traced) -> bool | None:
        path = local_path(written.text, self.folder)
        if path and is_dir(path):
            self.folder = path
        return None if path is None else is_dir(path)

    def include(self, written: Traced, arguments: Sequence[Traced], language: str | None = None) -> bool:
        """Follows another script in this same process. Returns whether `written` names one."""
        path = local_path(written.text, self.folder)
        if path is None:
            return False
        if path.stem.lower() == "activate":
            self.activated = path.parent.parent
            return True
        interpreter = self._interpreters.get(language or path.suffix.lower())
        if interpreter is None or not is_file(path):
            return False
        with self.nested():
            interpreter(self, Traced.foreign(decode_text(read_bytes(path, LARGEST_SCRIPT))), path, arguments)
        return True

    def follow_text(self, language: str, text: Traced) -> None:
        """Follows commands that are handed to another shell, as with `cmd /c` and `sh -c`."""
        with self.child_process():
            self._interpreters[language](self, text, self.folder / "-", ())

    def run_program(self, words: Sequence[Traced]) -> None:
        """Ends the run if this command starts ComfyUI. Any other program is taken to change nothing."""
        if not words:
            return
        program = program_name(words[0])
        main = next((number for number, word in enumerate(words) if program_name(word) == "main.py"), None)
        if program in _WRAPPERS:
            self._unwrap(words)
        elif program in _LANGUAGE_OF_SHELL:
            self._hand_to_shell(_LANGUAGE_OF_SHELL[program], words[1:])
        elif program == "cmd":
            self.follow_text(".bat", Traced.join(_after_option(words, r"/[ck]"), " "))
        elif main is not None and (main == 0 or _PYTHON.fullmatch(program)):
            raise RunEnded(self._start(words[0], words[main], words[main + 1 :]))
        else:
            with self.child_process():
                self.include(words[0], words[1:])

    def _unwrap(self, words: Sequence[Traced]) -> None:
        """Looks for the real command among the arguments of `nohup`, `env`, `tmux` and their like."""
        with self.child_process():
            for number, word in enumerate(words[1:], 1):
                name = program_name(word)
                if setting := re.match(r"(\w+)=", word.text):
                    self.environment[setting[1]] = word[setting.end() :]
                elif re.search(r"\s\S*main\.py", word.text) and name != "main.py":
                    self.follow_text(".sh", word)
                elif _PYTHON.fullmatch(name) or name in _LANGUAGE_OF_SHELL or name.endswith(".sh"):
                    self.run_program(words[number:])
                    return

    def _hand_to_shell(self, language: str, words: Sequence[Traced]) -> None:
        if commands := _after_option(words, r"-[a-z]?c|-command"):
            self.follow_text(language, commands[0] if language == ".sh" else Traced.join(commands, " "))
            return
        with self.child_process():
            for number, word in enumerate(words):
                if self.include(word, words[number + 1 :], language):
                    return

    def _start(self, python: Traced, main: Traced, arguments: Sequence[Traced]) -> Start:
        changed: dict[str, str | None] = dict.fromkeys(self._inherited.keys() - self.environment.keys())
        changed |= {
            name: value.text for name, value in self.environment.items() if value.text != self._inherited.get(name)
        }
        named = local_path(python.text, self.folder) if re.search(r"[\\/]", python.text) else None
        activated = self.activated / "bin" / "python" if self.activated else None
        return Start(named or activated, local_path(main.text, self.folder), tuple(arguments), self.folder, changed)


def program_name(word: Traced) -> str:
    return re.split(r"[\\/]", word.text)[-1].lower().removesuffix(".exe")


def local_path(written: str, folder: Path) -> Path | None:
    """A path as a script spells it, with either slash and in any case. None if this PC cannot tell where it leads."""
    if UNKNOWN_MARK in written or "\0" in written or (os.name != "nt" and PureWindowsPath(written).drive[1:2] == ":"):
        return None
    path = Path(os.path.normpath(folder / written.replace("\\", "/")))
    if os.name == "nt" or os.path.lexists(path):
        return path
    return child(Path(path.anchor), *path.parts[1:]) or path


def bounded(value: Traced) -> Traced:
    """Stops a script whose variables double without end."""
    if len(value) > LONGEST_VALUE:
        raise TooInvolved
    return value


def _after_option(words: Sequence[Traced], pattern: str) -> Sequence[Traced]:
    found = (number for number, word in enumerate(words) if re.fullmatch(pattern, word.text, re.IGNORECASE))
    return words[next(found, len(words)) + 1 :]
