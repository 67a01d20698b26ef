"""Expands the words of a shell command: quotes, variables, arrays, and the commands that find a script's folder."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from app.comfy.scripts.dry_run import DryRun, bounded, local_path
from app.comfy.scripts.shell_syntax import Command, parse_shell, take_brackets, take_words
from app.comfy.scripts.traced import UNKNOWN, Cursor, Traced

_ONLY_KNOWN_WHEN_RUN = frozenset({"?", "$", "!", "RANDOM", "OSTYPE", "EUID", "UID"})


class Variables:
    """A shell's variables. Each is a list, as bash's arrays are; an exported one lives in the run's environment."""

    def __init__(self, run: DryRun, path: Path, arguments: Sequence[Traced]) -> None:
        self._run = run
        self.path = path
        self.arguments = list(arguments)
        self.unexported: dict[str, list[Traced]] = {}

    def get(self, name: str) -> list[Traced]:
        if name in ("0", "BASH_SOURCE"):
            return [Traced.foreign(str(self.path))]
        if name in ("@", "*"):
            return self.arguments
        if name.isdecimal():
            return self.arguments[int(name[:3]) - 1 :][:1]
        if name in ("#", "PWD"):
            return [Traced.foreign(str(len(self.arguments) if name == "#" else self._run.folder))]
        if name in _ONLY_KNOWN_WHEN_RUN:
            return [UNKNOWN]
        return [self._run.environment[name]] if name in self._run.environment else self.unexported.get(name, [])

    def set(self, name: str, values: list[Traced]) -> None:
        joined = bounded(Traced.join(values, " "))
        if name in self._run.environment:
            self._run.environment[name] = joined
        else:
            self.unexported[name] = values

    def export(self, name: str) -> None:
        if name in self.unexported:
            self._run.environment[name] = Traced.join(self.unexported.pop(name), " ")

    def unset(self, name: str) -> None:
        self.unexported.pop(name, None)
        self._run.environment.pop(name, None)

    def assign(self, word: Traced) -> str | None:
        """Carries out `NAME=value`, `NAME+=value` or `NAME=(values)`. Returns the name, or None for any other word."""
        match = re.match(r"([A-Za-z_]\w*)(\+?)=", word.text)
        if match is None:
            return None
        written, before = word[match.end() :], self.get(match[1]) if match[2] else []
        if written.text.startswith("("):
            self.set(match[1], [*before, *self.expand(take_words(written))])
        else:
            self.set(match[1], [Traced.join([*before, self.expand_whole(written)])])
        return match[1]

    def expand(self, words: Sequence[Traced]) -> list[Traced]:
        """The arguments that these words become."""
        return [field for word in words for field in self._fields(word)]

    def expand_whole(self, word: Traced) -> Traced:
        """Expands a word without splitting it at spaces, as the shell does in an assignment."""
        return bounded(Traced.join(Traced.foreign(" ") if part is None else part for part in self._parts(word, False)))

    def _fields(self, word: Traced) -> Iterator[Traced]:
        parts: list[Traced] = []
        for part in (*self._parts(word, True), None):
            if part is not None:
                parts.append(part)
            elif parts:
                yield bounded(Traced.join(parts))
                parts = []

    def _parts(self, word: Traced, split: bool) -> Iterator[Traced | None]:
        """The pieces of a word's value. None marks the end of one argument."""
        cursor, quoted = Cursor(word), False
        if cursor.take(r"~(?=/|$)"):
            yield from self.get("HOME")
        while not cursor.at_end:
            if cursor.take('"'):
                quoted = not quoted
                if quoted and not cursor.sees(r'\$(@|\{(@|\w+\[@\])\})"'):  # an empty "$@" is no argument at all
                    yield Traced()
            elif cursor.sees(r"\$[\w{(@*#?$!]|`"):
                yield from _as_parts(self._substitute(cursor), split=split and not quoted)
            elif not quoted and (single := cursor.take(r"'[^']*'?")):
                yield single.without("'")
            elif cursor.take(r'\\(?=["$`\\\n])' if quoted else r"\\(?=[\s\S])"):
                yield from cursor.take(r"\r?\n|.").find_all(r"[^\r\n]")
            else:
                yield cursor.take(r"""[^"'$`\\]+|.""")

    def _substitute(self, cursor: Cursor) -> list[Traced]:
        with self._run.nested():
            if command := cursor.take(r"`[^`]*`?"):
                return [self._output_of(command.without("`"))]
            cursor.take(r"\$")
            if cursor.sees(r"\("):
                return [self._output_of(take_brackets(cursor))]
            return self._parameter(take_brackets(cursor) if cursor.sees(r"\{") else cursor.take(r"[A-Za-z_]\w*|."))

    def _parameter(self, reference: Traced) -> list[Traced]:
        match = re.fullmatch(r"(\w+|\W)(?:\[([@*0])\])?(?:(:?)([-=+])(.*)|(%/\*))?", reference.text, re.DOTALL)
        if match is None:
            return [UNKNOWN]
        name, index, colon, operator, _other, folder_only = match.groups()
        values = self.get(name) if name in "@*" or index in ("@", "*") else self.get(name)[:1]
        if folder_only:
            return [value[: value.text.rfind("/")] if "/" in value.text else value for value in values]
        if not operator:
            return [Traced.join(values, " ")] if "*" in (name, index) else values
        is_set = any(values) if colon else bool(values)
        if is_set != (operator == "+"):
            return values
        other = [self.expand_whole(reference.group(match, 5))]
        if operator == "=":
            self.set(name, other)
        return other

    def _output_of(self, commands: Traced) -> Traced:
        """What the commands would print. Only `echo` and the usual ways of finding a script's folder are known."""
        output = UNKNOWN
        with self._run.child_process():
            for _joint, command in parse_shell(commands).links:
                output = self._print(self.expand(command.words)) if isinstance(command, Command) else UNKNOWN
        return output

    def _print(self, words: list[Traced]) -> Traced:
        program = words[0].text if words else ""
        operands = [word for word in words[1:] if not word.text.startswith("-")]
        if program == "echo":
            return Traced.join(words[1:], " ")
        if program == "pwd":
            return Traced.foreign(str(self._run.folder))
        if len(operands) != 1 or (path := local_path(operands[0].text, self._run.folder)) is None:
            return UNKNOWN
        if program == "cd":
            self._run.change_folder(operands[0])
        answers = {"dirname": path.parent, "realpath": os.path.realpath(path), "readlink": os.path.realpath(path)}
        return Traced.foreign(str(answers[program])) if program in answers else UNKNOWN


def _as_parts(values: list[Traced], *, split: bool) -> Iterator[Traced | None]:
    for number, value in enumerate(values):
        if number:
            yield None
        if split:
            yield from (None if piece.text.isspace() else piece for piece in value.find_all(r"\s+|\S+"))
        else:
            yield value
