"""Follows a POSIX shell or bash script."""

import fnmatch
import operator
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from app.comfy.scripts import shell_syntax as syntax
from app.comfy.scripts.dry_run import LARGEST_SCRIPT, DryRun, local_path
from app.comfy.scripts.shell_words import Variables
from app.comfy.scripts.traced import UNKNOWN, Traced
from app.core.text import decode_text
from app.detect.files import is_dir, is_file, read_bytes

_FILE_TESTS: dict[str, Callable[[Path], bool]] = {
    "-d": is_dir,
    "-f": is_file,
    "-x": is_file,
    "-e": os.path.exists,
    "-r": os.path.exists,
}
_NUMBER_TESTS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_DECLARATIONS = ("export", "local", "readonly", "declare")
_ALWAYS_SUCCEED = ("true", ":", "echo", "printf", "set", "mkdir", "sleep", "trap")


class _Exit(Exception):
    """Leaves the shell."""


class _Return(Exception):
    """Leaves a function, or a file that was read in with `source`."""


def follow_shell(run: DryRun, source: Traced, path: Path, arguments: Sequence[Traced]) -> None:
    with suppress(_Exit, _Return):
        _Shell(run, Variables(run, path, arguments)).execute(syntax.parse_shell(source))


class _Shell:
    def __init__(self, run: DryRun, variables: Variables) -> None:
        self._run = run
        self._variables = variables
        self._functions: dict[str, syntax.Statement] = {}

    def execute(self, statement: syntax.Statement) -> bool | None:
        """Returns whether it succeeded, or None if only a real run could tell."""
        self._run.count_step()
        match statement:
            case syntax.Command(words):
                return self._command(list(words))
            case syntax.Chain():
                return self._chain(statement)
            case syntax.If(condition, then, otherwise):
                return self.execute(then if self._run.decide(self.execute(condition)) else otherwise)
            case syntax.Not(inner):
                return not self._run.decide(self.execute(inner))
            case syntax.For():
                self._for(statement)
            case syntax.Case():
                self._case(statement)
            case syntax.Subshell(body):
                self._subshell(body)
            case syntax.Function(name, body):
                self._functions[name] = body
        return None

    def _chain(self, chain: syntax.Chain) -> bool | None:
        succeeded: bool | None = True
        for joint, link in chain.links:
            if joint in ("&&", "||"):
                succeeded = self._run.decide(succeeded)
                if succeeded != (joint == "&&"):
                    continue
            succeeded = self.execute(link)
        return succeeded

    def _for(self, loop: syntax.For) -> None:
        for item in self._variables.expand(loop.items):
            self._variables.set(loop.variable, [UNKNOWN if "*" in item.text else item])
            self.execute(loop.body)

    def _case(self, case: syntax.Case) -> None:
        subject = self._variables.expand_whole(case.subject)
        for written, body in case.branches:
            patterns = [self._variables.expand_whole(pattern).text for pattern in written]
            fits = any(fnmatch.fnmatchcase(subject.text, pattern) for pattern in patterns)
            if self._run.decide(fits if fits or subject.is_known else None):
                self.execute(body)
                return

    def _subshell(self, body: syntax.Chain) -> None:
        before = dict(self._variables.unexported)
        with self._run.child_process(), suppress(_Exit):
            self.execute(body)
        self._variables.unexported = before

    def _command(self, words: list[Traced]) -> bool | None:
        settings = []
        while words and _ASSIGNMENT.match(words[0].text):
            settings.append(words.pop(0))
        if not words:
            for setting in settings:
                self._variables.assign(setting)
            return True
        if words[0].text in _DECLARATIONS:
            self._declare(words[1:], export=words[0].text == "export")
            return True
        if words[0].text == "[[":
            return self._test([self._variables.expand_whole(word) for word in words[1:-1]])
        expanded = self._variables.expand(words)
        if not settings:
            return self._built_in_or_program(expanded)
        before = dict(self._variables.unexported)
        with self._run.child_process():
            self._declare(settings, export=True)
            succeeded = self._built_in_or_program(expanded)
        self._variables.unexported = before
        return succeeded

    def _declare(self, words: list[Traced], *, export: bool) -> None:
        for word in words:
            name = self._variables.assign(word) or word.text
            if export:
                self._variables.export(name)

    def _built_in_or_program(self, words: list[Traced]) -> bool | None:
        name, rest = words[0].text if words else ":", words[1:]
        if name in self._functions:
            return self._call(self._functions[name], rest)
        if name in (*_ALWAYS_SUCCEED, "false"):
            return name != "false"
        if name in ("[", "test"):
            return self._test(rest[:-1] if name == "[" else rest)
        if name in ("cd", "pushd") and rest:
            return self._run.change_folder(rest[-1])
        if name in (".", "source") and rest:
            return self._source(rest[0])
        if name in ("exit", "return"):
            raise _Exit if name == "exit" else _Return
        if name == "eval":
            with self._run.nested():
                return self.execute(syntax.parse_shell(Traced.join(rest, " ")))
        if name in ("unset", "read", "shift"):
            self._change_variables(name, rest)
            return None if name == "read" else True
        self._run.run_program(words)
        return None

    def _change_variables(self, command: str, names: list[Traced]) -> None:
        if command == "shift":
            del self._variables.arguments[:1]
        for name in names:
            if command == "unset":
                self._variables.unset(name.text)
            elif command == "read":
                self._variables.set(name.text, [UNKNOWN])

    def _call(self, body: syntax.Statement, arguments: list[Traced]) -> bool | None:
        before, self._variables.arguments = self._variables.arguments, list(arguments)
        succeeded = None
        with self._run.nested(), suppress(_Return):
            succeeded = self.execute(body)
        self._variables.arguments = before
        return succeeded

    def _source(self, written: Traced) -> bool | None:
        path = local_path(written.text, self._run.folder)
        if path is None or path.name == "activate":
            return self._run.include(written, ()) or None
        if not is_file(path):
            return False
        text = Traced.foreign(decode_text(read_bytes(path, LARGEST_SCRIPT)))
        return self._call(syntax.parse_shell(text), self._variables.arguments)

    def _test(self, words: list[Traced]) -> bool | None:
        if not all(word.is_known for word in words):
            return None
        match [word.text for word in words]:
            case ["!", _, *_]:
                return not self._run.decide(self._test(words[1:]))
            case [text] | ["-n", text]:
                return bool(text)
            case ["-z", text]:
                return not text
            case [test, _] if test in _FILE_TESTS:
                return self._run.exists(words[1], _FILE_TESTS[test])
            case [left, "=" | "==" | "!=" as test, right] if "*" not in right:
                return (left == right) != (test == "!=")
            case [left, test, right] if test in _NUMBER_TESTS and re.fullmatch(r"\d{1,9} \d{1,9}", f"{left} {right}"):
                return bool(_NUMBER_TESTS[test](int(left), int(right)))
        return None
