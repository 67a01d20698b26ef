"""Decides what is private, and takes it out of text: secrets for our own log, and names too for the public."""

import getpass
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_HIDDEN = "***"
# In each of these patterns, the first group stays and the rest is hidden.
_SECRETS = (
    r"(://)[^/\s]+(?=@)",
    r"()\b(?:gh[pousr]_|github_pat_|hf_)\w{8,}",
    r"()\b(?:sk-|comfyui-(?=[0-9a-f]{20})|eyJ)[\w.-]{16,}",
    r"""((?:token|api[_-]?key|secret|password|authorization)\w*['"]?\s*[=:]\s*['"]?(?:Bearer |Basic )?)[^\s&'"`]+""",
    r"(Bearer )\S+",
    r"(--[\w-]*(?:token|key|password) )\S+",
)
_ADDRESS = r"()(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[A-Za-z][\w.]+"
# A name may hold spaces and apostrophes. So where no slash ends it, it is taken to run to a quote or the line's end.
_NAME = r"""((?:[^\\/\r\n'"`]|\\?'(?=\w))+)"""
_USERS_FOLDER = r"((?<![A-Za-z])(?:Users|Documents and Settings)[\\/]+|/home/|(?:(?<![\w.])|/run)/media/)" + _NAME
_OTHER_NAMED_PLACES = r"""(torchinductor_|OneDrive - |(?<![^\s'"=(])\\\\(?=\w))""" + _NAME
_FOLDERS = r"(?:[A-Za-z]:[\\/]|\\\\|(?<![\w<])~?/(?=\S))(?:[^\\/\n]*[\\/])*"
_ALSO_PLAIN_WORDS = frozenset(
    {"user", "users", "root", "admin", "home", "public", "default", "the"}
    | {"comfy", "comfyui", "python", "torch", "triton", "sage", "nvidia"}
)


def user_name() -> str:
    """The name of this account. Empty if the system does not tell."""
    with suppress(OSError, KeyError, ImportError):
        return getpass.getuser()
    return ""


def without_secrets(text: str) -> str:
    """Hides passwords, tokens and keys."""
    for pattern in _SECRETS:
        text = _hide(pattern, text)
    return text


def names_in_paths(text: str) -> tuple[str, ...]:
    """The names of the users whose folders the text mentions. A log may come from another PC."""
    return tuple(dict.fromkeys(match[2] for match in re.finditer(_USERS_FOLDER + r"(?=[\\/])", text, re.IGNORECASE)))


def anonymous(text: str, known_names: Iterable[str] = ()) -> str:
    """Hides secrets, e-mail addresses, and every part of a user's name. For logs and errors that go to the public."""
    names = [*known_names, *names_in_paths(text)]
    text = without_secrets(text)
    for pattern in (_ADDRESS, _USERS_FOLDER, _OTHER_NAMED_PLACES):
        text = _hide(pattern, text)
    if len(home := _home()) > 1:
        for spelling in (home.replace("\\", "\\\\"), home, home.replace("\\", "/")):
            text = text.replace(spelling, "~")
    return _without_names(text, names, _HIDDEN)


def anonymous_title(text: str) -> str:
    """Drops folders and the user's name from the user's own short text, such as a file's name or a node's title."""
    return _without_names(re.sub(_FOLDERS, "", text), [], "…")


def _hide(pattern: str, text: str) -> str:
    return re.sub(pattern, rf"\1{_HIDDEN}", text, flags=re.IGNORECASE)


def _without_names(text: str, names: list[str], mark: str) -> str:
    """Replaces these names and this account's, whole or word by word."""
    names = [*names, user_name(), Path(_home()).name]
    words = {*names, *(word for name in names for word in re.findall(r"[^\W\d_]+", name))}
    for word in sorted(words, key=len, reverse=True):
        is_telling = len(word) > (2 if word.isascii() else 1) and not word.isdigit()
        if is_telling and word.lower() not in _ALSO_PLAIN_WORDS:
            # Chinese and Japanese put no space between words, so only an ASCII word needs a boundary.
            pattern = rf"(?<![A-Za-z]){re.escape(word)}(?![A-Za-z])" if word.isascii() else re.escape(word)
            text = re.sub(pattern, mark, text, flags=re.IGNORECASE)
    return text


def _home() -> str:
    with suppress(RuntimeError):
        return str(Path.home())
    return ""
