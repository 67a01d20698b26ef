"""Takes names and secrets out of text that is meant for the public."""

import getpass
import re
from contextlib import suppress

_HIDDEN = "***"
_PRIVATE = (
    r"""((?<![A-Za-z])(?:Users|Documents and Settings)[\\/]+)(?:[^\\/\r\n'"`]+(?=[\\/])|[^\\/\s'"`]+)""",
    r"""(/home/|torchinductor_|OneDrive - |(?<![^\s'"=(])\\\\(?=\w))[^\\/\r\n'"`]+""",
    r"""((?:token|api[_-]?key|secret|password|authorization)\w*['"]?\s*[=:]\s*['"]?(?:Bearer |Basic )?)[^\s&'"`]+""",
    r"(--[\w-]*(?:token|key|password) )\S+",
    r"()\b(?:sk-|comfyui-(?=[0-9a-f]{20})|eyJ)[\w.-]{16,}",
    r"()(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[A-Za-z][\w.]+",
)
_ALSO_PLAIN_WORDS = ("user", "root", "admin", "comfy", "comfyui", "python", "torch", "triton", "sage", "nvidia")


def user_name() -> str:
    with suppress(OSError, KeyError, ImportError):
        return getpass.getuser()
    return ""


def anonymous(text: str) -> str:
    for pattern in _PRIVATE:
        text = re.sub(pattern, rf"\1{_HIDDEN}", text, flags=re.IGNORECASE)
    name = user_name()
    if len(name) > 2 and name.lower() not in _ALSO_PLAIN_WORDS:
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _HIDDEN, text, flags=re.IGNORECASE)
    return text
