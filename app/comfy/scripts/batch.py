"""Follows a Windows batch file."""

import operator
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from app.comfy.scripts.batch_syntax import BatchParser, Chain, Command, For, If, Statement
from app.comfy.scripts.dry_run import DryRun, RunEnded, bounded, local_path, program_name
from app.comfy.scripts.traced import UNKNOWN, Cursor, Traced, split_command_line

_ONLY_KNOWN_WHEN_RUN = frozenset({"ERRORLEVEL", "RANDOM", "DATE", "TIME", "CMDCMDLINE"})
_PARAMETER = r'(?:"[^"]*"?|[^\s",;=])+'
_COMPARISONS = {
    "==": operator.eq,
    "equ": operator.eq,
    "neq": operator.ne,
    "lss": operator.lt,
    "leq": operator.le,
    "gtr": operator.gt,
    "geq": operator.ge,
}
_MOST_VISITS = 20
"""A label that is reached more often belongs to a menu or a wait that goes round in a circle."""


class _Jump(Exception):
    def __init__(self, label: str) -> None:
        self.label = label


def follow_batch(run: DryRun, source: Traced, path: Path, arguments: Sequence[Traced]) -> None:
    quote = Traced.foreign('"')
    quoted = [quote + word + quote if " " in word.text else word for word in arguments]
    _Batch(run, source.without("\r").find_all(r".+"), path, Traced.join(quoted, " ")).follow()


class _Batch:
    """One batch file, or one subroutine of it, with its own parameters."""

    def __init__(self, run: DryRun, lines: list[Traced], path: Path, arguments: Traced, delayed: bool = False) -> None:
        self._run, self._lines, self._path = run, lines, path
        self._arguments = arguments
        self._parameters = [Traced.foreign(str(path)), *arguments.find_all(_PARAMETER)]
        self._delayed = delayed
        self._line_number = 0
        self._loop_variables: list[str] = []
        self._scopes: list[tuple[dict[str, Traced], Path, bool]] = []
        self._pushed_folders: list[Path] = []
        self._visits: list[str] = []

    def follow(self, label: str | None = None) -> None:
        if label is not None:
            self._go_to(label)
        while statement := BatchParser(self._next_line).statement():
            try:
                self._execute(statement)
            except _Jump as jump:
                self._go_to(jump.label)
        while self._scopes:
            self._endlocal(Traced())

    def _next_line(self) -> Traced:
        if self._line_number >= len(self._lines):
            return Traced()
        self._run.count_step()
        self._line_number += 1
        return self._expand_percents(self._lines[self._line_number - 1]) + Traced.foreign("\n")

    def _go_to(self, label: str) -> None:
        self._visits.append(label)
        if self._visits.count(label) > _MOST_VISITS:
            raise RunEnded
        labels = [(number, re.match(r"\s*:([^\s:]+)", line.text)) for number, line in enumerate(self._lines)]
        # cmd searches from the present line to the end, and then from the top.
        for number, match in labels[self._line_number :] + labels[: self._line_number]:
            if match and label != "eof" and self._run.decide(_is_label(match[1], label)):
                self._line_number = number
                return
        self._line_number = len(self._lines)

    def _expand_percents(self, line: Traced) -> Traced:
        cursor, parts = Cursor(line), []
        while not cursor.at_end:
            if literal := cursor.take(r"[^%]+"):
                parts.append(literal)
            elif cursor.sees("%%"):
                parts.append(cursor.take("%%")[:1])
            elif cursor.take(r"%\*"):
                parts.append(self._arguments)
            elif parameter := cursor.take(r"(?i)%(~[fdpnxs]*)?\d"):
                parts.append(self._parameter(parameter.text.lower()))
            elif variable := cursor.take(r"%[^%]+%"):
                parts.append(self._variable(variable[1:-1]))
            else:
                cursor.take("%")
        return bounded(Traced.join(parts))

    def _expand_delayed(self, line: Traced) -> Traced:
        """What cmd replaces only when a command runs: loop variables, and !variables! where they are switched on."""
        for name in self._loop_variables:
            for match in reversed(list(re.finditer(rf"%(~[a-z]*)?{re.escape(name)}", line.text))):
                line = line[: match.start()] + UNKNOWN + line[match.end() :]
        if not (self._delayed and "!" in line.text):
            return line
        cursor, parts = Cursor(line), []
        while not cursor.at_end:
            if cursor.take(r"\^"):
                parts.append(cursor.take("."))
            elif variable := cursor.take(r"![^!]+!"):
                parts.append(self._variable(variable[1:-1]))
            elif not cursor.take("!"):
                parts.append(cursor.take(r"[^!^]+"))
        return bounded(Traced.join(parts))

    def _parameter(self, reference: str) -> Traced:
        number, modifiers = int(reference[-1]), reference[2:-1].replace("s", "")
        value = self._parameters[number] if number < len(self._parameters) else Traced()
        if "~" in reference:
            value = value.without('"')
        if not (modifiers and value):
            return value
        path = local_path(value.text, self._run.folder)
        if path is None:
            return UNKNOWN
        folder = os.path.join(path.parent, "").removeprefix(path.drive)  # noqa: PTH118  (it ends in a separator)
        pieces = {"d": path.drive, "p": folder, "n": path.stem, "x": path.suffix}
        return Traced.foreign("".join(text for key, text in pieces.items() if key in modifiers or modifiers == "f"))

    def _variable(self, reference: Traced) -> Traced:
        """The value of `NAME`, `NAME:~start,length` or `NAME:old=new`."""
        name, _colon, change = reference.text.partition(":")
        value = self._run.environment.get(name.upper(), Traced())
        if not value and name.upper() == "CD":
            value = Traced.foreign(str(self._run.folder))
        if not (reference.is_known and value.is_known) or name.upper() in _ONLY_KNOWN_WHEN_RUN:
            return value if value and not change else UNKNOWN
        if cut := re.fullmatch(r"~(-?\d{1,5})?(?:,(-?\d{1,5}))?", change):
            return value[int(cut[1] or 0) :][: int(cut[2]) if cut[2] else None]
        if swap := re.match(r"([^=]+)=", change):
            new = reference[len(name) + 1 + swap.end() :]
            pattern = "^.*?" + re.escape(swap[1][1:]) if swap[1][0] == "*" else re.escape(swap[1])
            for match in reversed(list(re.finditer(pattern, value.text, re.IGNORECASE))):
                value = bounded(value[: match.start()] + new + value[match.end() :])
        return value

    def _execute(self, statement: Statement) -> bool | None:
        """Returns whether it succeeded, or None if only a real run could tell."""
        match statement:
            case Command(line):
                return self._command(self._expand_delayed(line))
            case If():
                holds = self._run.decide(self._test(statement)) != statement.negated
                return self._execute(statement.then if holds else statement.otherwise)
            case For(variable, body):  # one round with an unknown value marks all that the loop could change
                self._loop_variables.append(variable)
                if self._run.decide(None):
                    self._execute(body)
                self._loop_variables.pop()
                return None
            case Chain(links):
                succeeded: bool | None = True
                for joint, link in links:
                    if joint in ("&&", "||"):
                        succeeded = self._run.decide(succeeded)
                        if succeeded != (joint == "&&"):
                            continue
                    succeeded = self._execute(link)
                return succeeded

    def _test(self, condition: If) -> bool | None:
        operands = [self._expand_delayed(operand) for operand in condition.operands]
        if not all(operand.is_known for operand in operands):
            return None
        if condition.test == "exist":
            return self._run.exists(operands[0].without('"'))
        if condition.test == "defined":
            value = self._run.environment.get(operands[0].text.upper(), Traced())
            return None if value == UNKNOWN else bool(value)
        if condition.test not in _COMPARISONS:
            return None
        left, right = (operand.text.lower() if condition.ignores_case else operand.text for operand in operands)
        if condition.test != "==" and all(re.fullmatch(r"-?\d{1,9}", text) for text in (left, right)):
            return bool(_COMPARISONS[condition.test](int(left), int(right)))
        return bool(_COMPARISONS[condition.test](left, right))

    def _command(self, line: Traced, *, called: bool = False) -> bool | None:
        built_in: dict[str, Callable[[Traced], bool | None]] = {
            "call": self._call,
            "cd": self._cd,
            "chdir": self._cd,
            "cmd": self._cmd,
            "endlocal": self._endlocal,
            "exit": self._exit,
            "goto": self._goto,
            "popd": self._popd,
            "pushd": self._pushd,
            "set": self._set,
            "setlocal": self._setlocal,
            "shift": self._shift,
            "start": self._start,
        }
        cursor = Cursor(line.lstrip())
        name = cursor.take(r"(?i)[a-z]+(?:\.exe)?(?![^\s/:])|cd(?=[.\\])|echo(?=\W)").text.lower().removesuffix(".exe")
        if name in built_in:
            return built_in[name](cursor.take(".*").lstrip())
        words = split_command_line(line.lstrip())
        if not words or name in ("echo", "title", "pause", "cls"):
            return True
        scripts = (words[0], words[0] + Traced.foreign(".bat"))
        for script in scripts:
            if program_name(script).endswith((".bat", ".cmd")) and self._run.include(script, words[1:]):
                if not called:  # without `call`, cmd never comes back
                    raise _Jump("eof")
                return None
        self._run.run_program(words)
        return None

    def _set(self, rest: Traced) -> bool:
        cursor = Cursor(rest)
        computed = cursor.take(r"(?i)/[ap]\s*")
        assignment = cursor.take(r'".*"')[1:-1] or cursor.take(r".*")
        if match := re.match(r'"?([^=]+)=', assignment.text):
            name, value = match[1].upper(), assignment[match.end() :]
            if computed:
                name = name.strip(" +-*/")
                is_number = computed.text.lower().startswith("/a") and value.text.strip().isdigit()
                value = value.strip() if is_number and name == match[1].upper().strip() else UNKNOWN
            if value:
                self._run.environment[name] = value
            else:
                self._run.environment.pop(name, None)
        return True

    def _setlocal(self, options: Traced) -> bool:
        self._scopes.append((dict(self._run.environment), self._run.folder, self._delayed))
        if switch := re.search(r"(en|dis)abledelayedexpansion", options.text.lower()):
            self._delayed = switch[1] == "en"
        return True

    def _endlocal(self, _rest: Traced) -> bool:
        if self._scopes:
            self._run.environment, self._run.folder, self._delayed = self._scopes.pop()
        return True

    def _cd(self, rest: Traced) -> bool | None:
        cursor = Cursor(rest)
        cursor.take(r"(?i)/d\s*")
        return self._run.change_folder(cursor.take(".*").without('"').strip())

    def _pushd(self, rest: Traced) -> bool | None:
        self._pushed_folders.append(self._run.folder)
        return self._cd(rest)

    def _popd(self, _rest: Traced) -> bool:
        if self._pushed_folders:
            self._run.folder = self._pushed_folders.pop()
        return True

    def _shift(self, _rest: Traced) -> bool:
        self._parameters = self._parameters[1:]
        return True

    def _goto(self, rest: Traced) -> bool:
        raise _Jump("".join(rest.text.lower().lstrip(":").split()[:1]))

    def _exit(self, rest: Traced) -> bool:
        if rest.text.lower().startswith("/b"):
            raise _Jump("eof")
        raise RunEnded

    def _call(self, rest: Traced) -> bool | None:
        cursor = Cursor(self._expand_percents(rest))  # `call` expands its line a second time
        with self._run.nested():
            if label := cursor.take(r":\S+"):
                subroutine = _Batch(self._run, self._lines, self._path, cursor.take(".*").strip(), self._delayed)
                subroutine.follow(label.text[1:].lower())
                return None
            return self._command(cursor.source, called=True)

    def _cmd(self, rest: Traced) -> None:
        cursor = Cursor(rest)
        cursor.take(r"(?i)(/\S+\s+)*?/[ck]\s*")
        line = cursor.take(".*").strip()
        if line.text.startswith('"'):  # cmd drops the first and the last quote
            last = line.text.rindex('"')
            line = line[1:last] + line[last + 1 :]
        self._run.follow_text(".bat", line)

    def _start(self, rest: Traced) -> None:
        cursor, has_title = Cursor(rest), False
        with self._run.child_process():
            while True:
                if cursor.take(r"(?i)/d\s*"):
                    self._run.change_folder(cursor.take(_PARAMETER).without('"'))
                elif not has_title and cursor.take(r'"[^"]*"'):
                    has_title = True
                elif not cursor.take(r"(?i)\s+|/(affinity|node)\s+\S+|/[a-z]+(?=\s)"):
                    break
            self._command(cursor.take(".*"), called=True)


def _is_label(present: str, wanted: str) -> bool | None:
    """Whether a label is the wanted one. None where that depends on the user's answer."""
    before, unknown, _after = wanted.partition(UNKNOWN.text)
    if unknown and present.lower().startswith(before):
        return None
    return present.lower() == wanted
