"""Follows the part of PowerShell that launchers use: variables, arrays, `if`, and calls of a program."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from app.comfy.scripts.dry_run import DryRun, bounded, local_path
from app.comfy.scripts.traced import UNKNOWN, Cursor, Traced, split_command_line

_SPACE = r"(?:[ \t\r]|`\r?\n|<#[\s\S]*?#>|#.*)*"
_STRING = r"""'(?:[^']|'')*'|"(?:`[\s\S]|""|[^"`])*\""""
_VARIABLE = r"\$\{[^}]*\}|\$(?:(?i:env|script|global):)?\w+"
_WORD = rf"""(?:{_STRING}|\$\{{[^}}]*\}}|`.|[^\s,;|&(){{}}'"`>])+"""
_TOKEN = rf"(?:{_VARIABLE})(?=\s*\+?=)|\+?=|\d?>&\d|[\d*]?>>?|[,;|&\n]|{_WORD}"
_CLOSING = {"(": ")", "{": "}"}


@dataclass(frozen=True)
class _Group:
    """What stands in brackets or in braces."""

    bracket: str
    statements: tuple["_Statement", ...]


_Statement = list[Traced | _Group]
_Value = list[Traced]
"""Every value is taken as an array of strings."""


class _Exit(Exception):
    """Leaves the script."""


def follow_powershell(run: DryRun, source: Traced, path: Path, arguments: Sequence[Traced]) -> None:
    with suppress(_Exit):
        _PowerShell(run, path, arguments).execute(_parse(Cursor(source), closing=None))


def _parse(cursor: Cursor, closing: str | None) -> tuple[_Statement, ...]:
    statements: list[_Statement] = [[]]
    while True:
        cursor.take(_SPACE)
        if cursor.at_end or (closing and cursor.take(re.escape(closing))):
            return tuple(filter(None, statements))
        if opening := cursor.take(r"[@$]?\(|@?\{").text[-1:]:
            statements[-1].append(_Group(opening, _parse(cursor, _CLOSING[opening])))
            continue
        token = cursor.take(_TOKEN) or cursor.take(r"[\s\S]")
        last = _text(statements[-1][-1]) if statements[-1] else ""
        goes_on = last in (",", "+", "=", "|") or cursor.sees(r"(?i)\s*(\{|else\b|elseif\b|catch\b|finally\b)")
        if token.text == ";" or (token.text == "\n" and not goes_on):
            statements.append([])
        elif token.text != "\n":
            statements[-1].append(token)


def _text(item: Traced | _Group) -> str:
    return item.text.lower() if isinstance(item, Traced) else ""


class _PowerShell:
    def __init__(self, run: DryRun, path: Path, arguments: Sequence[Traced]) -> None:
        self._run = run
        own = {"psscriptroot": path.parent, "pscommandpath": path, "myinvocation": path, "true": True, "false": False}
        self._variables = {name: [Traced.foreign(str(value))] for name, value in own.items()}
        self._variables["args"] = list(arguments)
        self._arrays: set[str] = set()
        self._functions: dict[str, _Group] = {}

    def execute(self, statements: Sequence[_Statement]) -> _Value:
        return [item for statement in statements for item in self._statement(statement)]

    def _statement(self, items: _Statement) -> _Value:
        self._run.count_step()
        words = list(map(_text, items))
        blocks = [item for item in items if isinstance(item, _Group) and item.bracket == "{"]
        if words[0] == "if":
            return self._if(items)
        if words[0] == "function" and blocks:
            self._functions[words[1]] = blocks[-1]
        elif words[0] in ("try", "do", "while", "for", "foreach") and blocks:
            return self.execute(blocks[0].statements)  # ComfyUI starts in the first round or in none
        elif words[0] in ("exit", "throw"):
            raise _Exit
        elif words[0].startswith("$") and words[1:2] in (["="], ["+="]):
            self._assign(words[0], items[2:], append=words[1] == "+=")
        elif words[0] == "param" and isinstance(items[-1], _Group):
            self._take_defaults([item for statement in items[-1].statements for item in statement])
        elif words[0][:1] in ("", "$", "'", '"') or words[0].isdigit():
            return self._expression(items)
        elif not blocks:
            return self._command(items)
        return []

    def _if(self, items: _Statement) -> _Value:
        holds = True
        for item in items:
            if not isinstance(item, _Group):
                holds = True  # `else` has no condition of its own
            elif item.bracket == "(":
                holds = self._run.decide(self._condition(item.statements[0]) if item.statements else None)
            elif holds:
                return self.execute(item.statements)
        return []

    def _condition(self, items: _Statement) -> bool | None:
        words = list(map(_text, items))
        if words[0] in ("-not", "!") and len(items) == 2:
            return not self._run.decide(self._condition(items[1:]))
        if len(items) == 3 and words[1] in ("-eq", "-ne"):
            left, right = (Traced.join(self._value(item), " ") for item in items[::2])
            are_equal = left.text.lower() == right.text.lower()
            return are_equal == (words[1] == "-eq") if (left + right).is_known else None
        value = Traced.join(self._statement(items))
        return value.text not in ("", "False", "0") if value.is_known else None

    def _take_defaults(self, declarations: _Statement) -> None:
        """A double-click passes no parameters, so each has its default."""
        for number, item in enumerate(declarations):
            if name := re.search(r"\$\w+$", _text(item)):
                following = declarations[number + 1 : number + 3]
                if number == 0 or _text(declarations[number - 1]) != "=":
                    self._assign(
                        name[0], following[1:] if list(map(_text, following[:1])) == ["="] else [], append=False
                    )

    def _assign(self, reference: str, expression: _Statement, *, append: bool) -> None:
        name, value = _name_in(reference), self._statement(expression) if expression else []
        if append:
            value = [*self._variable(reference), *value]
            value = value if name in self._arrays else [Traced.join(value)]
        elif len(value) != 1 or isinstance(expression[0], _Group):
            self._arrays.add(name)
        else:
            self._arrays.discard(name)
        joined = bounded(Traced.join(value, " "))
        if not name.startswith("env:"):
            self._variables[name] = value
        elif joined:
            self._run.environment[name[4:].upper()] = joined
        else:
            self._run.environment.pop(name[4:].upper(), None)

    def _variable(self, reference: str) -> _Value:
        name = _name_in(reference)
        if name.startswith("env:"):
            return [self._run.environment.get(name[4:].upper(), Traced())]
        if name == "pwd":
            return [Traced.foreign(str(self._run.folder))]
        return [] if name == "null" else self._variables.get(name, [UNKNOWN])

    def _expression(self, items: _Statement) -> _Value:
        """Lists with commas, and sums of strings or of arrays."""
        result = self._value(items[0])
        for joint, item in zip(map(_text, items[1::2]), items[2::2], strict=False):
            if joint not in (",", "+"):
                return [UNKNOWN]
            joins_strings = joint == "+" and len(result) == 1 and not isinstance(items[0], _Group)
            result = [Traced.join([*result, *self._value(item)])] if joins_strings else [*result, *self._value(item)]
        return result if len(items) % 2 else [UNKNOWN]

    def _value(self, item: Traced | _Group) -> _Value:
        if isinstance(item, _Group):
            with self._run.nested():
                return self.execute(item.statements) if item.bracket == "(" else [UNKNOWN]
        if re.fullmatch(rf"{_VARIABLE}|@\w+", item.text):
            return self._variable(item.text)
        if member := re.fullmatch(r"(\$\w+)\.[\w.]+", item.text):
            return self._variable(member[1]) if member[1].lower() in ("$myinvocation", "$pwd") else [UNKNOWN]
        return [bounded(self._interpolate(item))]

    def _interpolate(self, word: Traced) -> Traced:
        cursor, parts, quoted = Cursor(word), [], False
        while not cursor.at_end:
            if cursor.take("`") or (quoted and cursor.take('"(?=")')):
                parts.append(cursor.take(r"[\s\S]"))
            elif cursor.take('"'):
                quoted = not quoted
            elif not quoted and (single := cursor.take(r"'[^']*'")):
                parts.append(single[1:] if cursor.sees("'") else single[1:-1])
            elif cursor.take(r"\$\("):
                parts.append(Traced.join(self._value(_Group("(", _parse(cursor, ")"))), " "))
            elif variable := cursor.take(_VARIABLE):
                parts.append(Traced.join(self._variable(variable.text), " "))
            else:
                parts.append(cursor.take(r"[\s\S]"))
        return Traced.join(parts)

    def _command(self, items: _Statement) -> _Value:
        ends = (number for number, item in enumerate(items) if re.match(r"\||[\d*]?>", _text(item)))
        items = items[: next(ends, None)]
        if items and _text(items[0]) == "start-process":
            self._start_process(items[1:])
            return []
        words = self._arguments(items)
        name = words[0].text.lower() if words else ""
        operands = [word for word in words[1:] if not word.text.startswith("-")]
        if name in self._functions:
            return self._call(self._functions[name], words[1:])
        if name in ("invoke-expression", "iex"):
            with self._run.nested():
                return self.execute(_parse(Cursor(Traced.join(operands, " ")), closing=None))
        if name.endswith(".ps1"):  # another script shares our environment
            self._run.include(words[0], words[1:])
        elif name in ("set-location", "cd", "push-location", "pushd") and operands:
            self._run.change_folder(operands[0])
        elif name.endswith("-path") and operands:
            return [self._path_command(name, operands)]
        else:
            self._run.run_program(words)
        return [UNKNOWN]

    def _arguments(self, items: _Statement) -> _Value:
        words: _Value = []
        for before, item in zip([Traced(), *items], items, strict=False):
            if split := re.fullmatch(r"(\$\w+)\.split", _text(item)):
                words += Traced.join(self._variable(split[1]), " ").find_all(r"\S+")
            elif _text(before) == "," and words:  # a program gets 0,1 as one argument
                words[-1] = Traced.join([words[-1], *self._value(item)], ",")
            elif _text(item) not in ("&", ".", ",") and not _text(before).endswith(".split"):
                words += self._value(item)
        return words

    def _call(self, function: _Group, arguments: _Value) -> _Value:
        before, self._variables["args"] = self._variables["args"], arguments
        with self._run.nested():
            output = self.execute(function.statements)
        self._variables["args"] = before
        return output

    def _path_command(self, name: str, operands: list[Traced]) -> Traced:
        if name == "join-path":
            return Traced.join(operands, os.sep)
        path = local_path(operands[0].text, self._run.folder)
        if path is None:
            return UNKNOWN
        answers = {"split-path": path.parent, "resolve-path": path, "test-path": self._run.exists(operands[0])}
        return UNKNOWN if answers.get(name) is None else Traced.foreign(str(answers[name]))

    def _start_process(self, items: _Statement) -> None:
        given: dict[str, _Value] = {}
        unnamed, parameter, continues = ["-filepath", "-argumentlist"], "", False
        for item in items:
            text = _text(item)
            if text.startswith("-"):
                parameter, continues = text, text not in ("-nonewwindow", "-wait", "-passthru")
                unnamed = [name for name in unnamed if name != text]
            elif text == ",":
                continues = True
            else:
                if not continues:
                    parameter = unnamed.pop(0) if unnamed else ""
                given.setdefault(parameter, []).extend(self._value(item))
                continues = False
        with self._run.child_process():
            for folder in given.get("-workingdirectory", ()):
                self._run.change_folder(folder)
            arguments = split_command_line(Traced.join(given.get("-argumentlist", ()), " "))
            self._run.run_program([*given.get("-filepath", ()), *arguments])


def _name_in(reference: str) -> str:
    return reference.lower().strip("$@{}").removeprefix("script:").removeprefix("global:")
