"""Translation of the text that users read, from the gettext catalogues in resources/locale."""

import gettext
import io
import os
import sys
from collections.abc import Iterable

from app.core.resources import resource_path

LANGUAGES = {"en": "English", "zh_CN": "简体中文", "ru": "Русский", "ja": "日本語", "es": "Español"}
SYSTEM = "system"

_catalogue: gettext.NullTranslations = gettext.NullTranslations()
_language = "en"


def set_language(code: str) -> None:
    """Takes a key of `LANGUAGES` or `SYSTEM`. Falls back to English for a language that has no catalogue."""
    global _catalogue, _language
    _language = best_language(_system_languages() if code == SYSTEM else [code])
    path = resource_path("locale", f"{_language}.po")
    if not path.is_file():
        _catalogue = gettext.NullTranslations()
        return
    import polib

    _catalogue = gettext.GNUTranslations(io.BytesIO(polib.pofile(str(path), encoding="utf-8").to_binary()))


def current_language() -> str:
    return _language


def best_language(wanted: Iterable[str]) -> str:
    """The first of the user's languages (as in es-MX or zh_CN.UTF-8) that we have."""
    ours = {code.partition("_")[0]: code for code in LANGUAGES}
    bases = (name.replace("-", "_").replace(".", "_").partition("_")[0].lower() for name in wanted)
    return next((ours[base] for base in bases if base in ours), "en")


def _system_languages() -> list[str]:
    if sys.platform == "win32" and not os.environ.get("LANGUAGE"):
        import ctypes
        import locale

        return [locale.windows_locale.get(ctypes.windll.kernel32.GetUserDefaultUILanguage(), "en")]
    names = (os.environ.get(name) for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))
    return next((name for name in names if name), "en").split(":")


def _(message: str) -> str:
    return _catalogue.gettext(message) if message else ""  # gettext answers "" with the catalogue's header


def ngettext(singular: str, plural: str, count: int) -> str:
    return _catalogue.ngettext(singular, plural, count)


def N_(message: str) -> str:
    """Marks a constant for the catalogues; pass it through `_` where it is shown."""
    return message
