"""Splits a POSIX shell or bash script into commands. Words stay as they were written, with their quotes."""

from dataclasses import dataclass

from app.comfy.scripts.traced import Cursor, Traced

_SPACE = r"(?:[ \t\r]|\\\r?\n|#.*)*"
_WORD_END = r"(?![^\s;&|()<>])"
_CLOSERS = rf"(?:then|elif|else|fi|do|done|esac|\}}){_WORD_END}|\)|;;"


@dataclass(frozen=True)
class Command:
    words: tuple[Traced, ...]


@dataclass(frozen=True)
class Chain:
    """Statements in order. Each comes with the operator before it, such as `&&`."""

    links: tuple[tuple[str, "Statement"], ...] = ()


@dataclass(frozen=True)
class If:
    condition: "Statement"
    then: Chain
    otherwise: "Statement"


@dataclass(frozen=True)
class Not:
    statement: "Statement"


@dataclass(frozen=True)
class For:
    variable: str
    items: tuple[Traced, ...]
    body: Chain


@dataclass(frozen=True)
class Case:
    subject: Traced
    branches: tuple[tuple[tuple[Traced, ...], Chain], ...]


@dataclass(frozen=True)
class Subshell:
    body: Chain


@dataclass(frozen=True)
class Function:
    name: str
    body: "Statement"


Statement = Command | Chain | If | Not | For | Case | Subshell | Function


def parse_shell(source: Traced) -> Chain:
    return _Parser(source).script()


def take_word(cursor: Cursor) -> Traced:
    """The word at the cursor, with all its quoted and bracketed parts."""
    start = cursor.position
    if cursor.sees(r"\w+\+?=\("):  # an array
        cursor.take(r"[^(]+")
        take_brackets(cursor)
    while _skip_quoted(cursor) or cursor.take(r"""[^\s;&|()<>'"`\\$]+|[$\\]"""):
        pass
    return cursor.source[start : cursor.position]


def take_words(source: Traced) -> list[Traced]:
    """The words of a text that holds no commands, such as the inside of an array."""
    cursor, words = Cursor(source), []
    while not cursor.at_end:
        if not cursor.take(r"[\s;&|()<>]+|#.*|\\\r?\n"):
            words.append(take_word(cursor))
    return words


def take_brackets(cursor: Cursor) -> Traced:
    """What stands between the bracket or brace at the cursor and its partner."""
    opening = cursor.take(r"[({]").text
    closing = ")" if opening == "(" else "}"
    start = cursor.position
    while not cursor.at_end and not cursor.sees(rf"\{closing}"):
        if cursor.sees(rf"\{opening}"):
            take_brackets(cursor)
        elif not _skip_quoted(cursor):
            cursor.take(r"(?<=\s)#.*|[\s\S]")
    inside = cursor.source[start : cursor.position]
    cursor.take(r"[)}]")
    return inside


def _skip_quoted(cursor: Cursor) -> bool:
    if cursor.take(r"\$(?=[({])"):
        take_brackets(cursor)
        return True
    if cursor.take('"'):
        while not cursor.at_end and not cursor.take('"'):
            if cursor.sees("'") or not _skip_quoted(cursor):
                cursor.take(r"[\s\S]")
        return True
    return bool(cursor.take(r"'[^']*'?|`[^`]*`?|\\[\s\S]"))


class _Parser:
    def __init__(self, source: Traced) -> None:
        self._cursor = Cursor(source)
        self._here_documents: list[str] = []

    def script(self) -> Chain:
        links = self._chain().links
        while self._cursor.take(_CLOSERS):  # one that closes nothing
            links += self._chain().links
        return Chain(links)

    def _take(self, pattern: str) -> Traced:
        self._cursor.take(_SPACE)
        return self._cursor.take(pattern)

    def _keyword(self, names: str) -> str:
        return self._take(f"(?:{names}){_WORD_END}").text

    def _word(self) -> Traced:
        self._cursor.take(_SPACE)
        return take_word(self._cursor)

    def _skip_line_ends(self) -> None:
        while self._take(r"\n"):
            while self._here_documents:
                end = self._here_documents.pop(0)
                while not self._cursor.at_end and self._cursor.take(r".*\n?").text.strip() != end:
                    pass

    def _chain(self) -> Chain:
        links: list[tuple[str, Statement]] = []
        joint = ";"
        self._skip_line_ends()
        while not (self._cursor.at_end or self._cursor.sees(_CLOSERS)):
            links.append((joint, self._statement()))
            while self._redirection():
                pass
            joint = self._take(r"&&|\|\||;(?!;)|[&|]").text or ";"
            self._skip_line_ends()
        return Chain(tuple(links))

    def _chain_until(self, closer: str) -> Chain:
        chain = self._chain()
        self._take(closer)
        return chain

    def _statement(self) -> Statement:
        match self._keyword(r"if|while|until|for|case|!|\{"):
            case "if":
                return self._if()
            case "while":  # ComfyUI starts in the first round or in none
                return If(self._chain_until("do"), self._chain_until("done"), Chain())
            case "until":
                return If(Not(self._chain_until("do")), self._chain_until("done"), Chain())
            case "for":
                header = [word for word in self._command().words if word.text != "in"] or [Traced()]
                self._chain_until("do")  # only a semicolon or a line end comes before it
                return For(header[0].text, tuple(header[1:]), self._chain_until("done"))
            case "case":
                return self._case()
            case "!":
                return Not(self._statement())
            case "{":
                return self._chain_until(r"\}")
        return self._function_or_command()

    def _function_or_command(self) -> Statement:
        if heading := self._take(r"function +[\w-]+ *(?:\(\))?|[\w-]+ *\(\)"):
            self._skip_line_ends()
            return Function(heading.text.rstrip("() ").split()[-1], self._statement())
        if self._take(r"\("):
            return Subshell(self._chain_until(r"\)"))
        if test := self._take(r"\[\[\s.*?\s\]\]"):
            is_compound = "&&" in test.text or "||" in test.text
            return Command(tuple(take_words(test)[: 1 if is_compound else None]))
        return self._command()

    def _if(self) -> If:
        condition, then = self._chain_until("then"), self._chain()
        match self._keyword("elif|else|fi"):
            case "elif":
                return If(condition, then, self._if())
            case "else":
                return If(condition, then, self._chain_until("fi"))
        return If(condition, then, Chain())

    def _case(self) -> Case:
        subject, branches = self._word(), []
        self._keyword("in")
        self._skip_line_ends()
        while not self._keyword("esac") and (patterns := self._take(r"[^)\n]*\)")):
            branches.append((tuple(take_words(patterns)), self._chain_until(";;")))
            self._skip_line_ends()
        return Case(subject, tuple(branches))

    def _command(self) -> Command:
        words: list[Traced] = []
        while True:
            if self._redirection():
                continue
            if not (word := self._word()):
                return Command(tuple(words))
            words.append(word)

    def _redirection(self) -> bool:
        operator = self._take(r"&>>?|\d?(?:<<<|<<-?|>>|[<>]&?)").text
        if not operator:
            return False
        self._take(r"[<>](?=\()")
        if self._cursor.sees(r"\("):  # as in `> >(tee log)`
            take_brackets(self._cursor)
        elif operator in ("<<", "<<-"):
            self._here_documents.append(self._word().text.strip("'\"\\"))
        else:
            self._word()
        return True
