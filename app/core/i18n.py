"""Translation of the text that users read."""

import gettext

from app.core.resources import resource_path

_catalogue: gettext.NullTranslations = gettext.NullTranslations()


def set_language(code: str) -> None:
    """Falls back to English for a language that has no catalogue."""
    global _catalogue
    _catalogue = gettext.translation("sageup", resource_path("locale"), [code], fallback=True)


def _(message: str) -> str:
    return _catalogue.gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return _catalogue.ngettext(singular, plural, count)


def N_(message: str) -> str:
    """Marks a constant for the catalogues; pass it through `_` where it is shown."""
    return message
