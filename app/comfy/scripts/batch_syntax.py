"""Splits a batch file into commands, as cmd does: quotes, carets, operators, blocks and redirections."""

from collections.abc import Callable
from dataclasses import dataclass

from app.comfy.scripts.traced import UNKNOWN, Cursor, Traced

_SPACE = r"[ \t]*"
_OPERAND = r'(?:"[^"\n]*"|[^\s"=&|<>])+'


@dataclass(frozen=True)
class Command:
    line: Traced
    """With its quotes, and without its carets and redirections."""


@dataclass(frozen=True)
class Chain:
    """Statements in order. Each comes with the operator before it, such as `&&`."""

    links: tuple[tuple[str, "Statement"], ...] = ()


@dataclass(frozen=True)
class If:
    test: str
    """Such as `exist`, `defined`, `==` or `neq`."""
    operands: tuple[Traced, ...]
    negated: bool
    ignores_case: bool
    then: Chain
    otherwise: Chain


@dataclass(frozen=True)
class For:
    variable: str
    body: Chain


Statement = Command | Chain | If | For


class BatchParser:
    """cmd expands %variables% line by line before it parses, so lines are asked for only as they are needed."""

    def __init__(self, next_line: Callable[[], Traced]) -> None:
        """`next_line` gives an expanded line with its line feed, and nothing at the end of the file."""
        self._next_line = next_line
        self._cursor = Cursor(Traced())
        self._depth = 0

    def statement(self) -> Chain | None:
        """The next line, with all the lines that its blocks and carets bring along. None at the end of the file."""
        return self._chain() if self._load_line() else None

    def _load_line(self) -> bool:
        self._cursor = Cursor(self._next_line())
        return not self._cursor.at_end

    def _take(self, pattern: str) -> Traced:
        self._cursor.take(_SPACE)
        return self._cursor.take(f"(?i){pattern}")

    def _chain(self) -> Chain:
        links = [("&", self._statement())]
        while operator := self._take(r"&&|\|\||&|\|"):
            links.append((operator.text, self._statement()))
        return Chain(tuple(links))

    def _statement(self) -> Statement:
        self._cursor.take(r"[ \t@;,=]*")
        if self._take(r"(?::|rem(?![^\s/,;=])).*"):
            return Chain()
        if self._take(r"\("):
            return self._block()
        if self._take(r"if(?=[ \t])"):
            return self._if()
        if self._take(r"for(?=[ \t])"):
            return self._for()
        return Command(self._command_line())

    def _block(self) -> Chain:
        self._depth += 1
        lines: list[tuple[str, Statement]] = []
        while not self._take(r"\)"):
            if self._cursor.at_end or self._cursor.sees(r"\n"):
                if not self._load_line():
                    break
            else:
                lines.append(("&", self._chain()))
        self._depth -= 1
        self._cursor.take(_SPACE)
        while self._redirection():
            self._cursor.take(_SPACE)
        return Chain(tuple(lines))

    def _if(self) -> If:
        ignores_case = bool(self._take(r"/i(?=\s)"))
        negated = bool(self._take(r"not(?=\s)"))
        operands: tuple[Traced, ...]
        if test := self._take(r"(?:exist|defined|errorlevel)(?=\s)"):
            operands = (self._take(_OPERAND),)
        else:
            left = self._take(_OPERAND)
            test = self._take(r"==|equ|neq|lss|leq|gtr|geq")
            operands = (left, self._take(_OPERAND))
        then = self._chain()
        otherwise = self._chain() if self._take(r"else(?=[\s(])") else Chain()
        return If(test.text.lower(), operands, negated, ignores_case, then, otherwise)

    def _for(self) -> For:
        variable = self._take(r'(?:"[^"\n]*"|[^%\n])*%.').text[-1:]
        while not self._take(r".*?\)[ \t]*do(?=[\s(])"):
            if not self._load_line():
                break
        return For(variable, self._chain())

    def _command_line(self) -> Traced:
        parts = []
        ordinary = r'[^"^&|<>\n\d)]+|\d' if self._depth else r'[^"^&|<>\n\d]+|\d'
        while True:
            if self._redirection():
                continue
            if self._cursor.take(r"\^"):
                if self._cursor.take(r"\n"):  # the caret then escapes the first character of the next line
                    self._load_line()
                # After an empty line, cmd carries a line feed into the command, and the line after it too.
                parts.append(UNKNOWN if self._cursor.sees(r"\n") else self._cursor.take(r"."))
            elif part := self._cursor.take(rf'"[^"\n]*"?|{ordinary}'):
                parts.append(part)
            else:
                return Traced.join(parts).lstrip()

    def _redirection(self) -> bool:
        target = r'(?:"[^"\n]*"?|[^\s"&|<>)])*'
        return bool(self._cursor.take(rf"(?:(?<![^\s)])\d)?(?:[<>]&\d|(?:>>|[<>])[ \t]*{target})"))
