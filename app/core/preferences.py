"""What the user chose for the app itself: language, theme and which ComfyUI to open."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from app.core import store
from app.core.errors import SageUpError
from app.core.i18n import LANGUAGES, SYSTEM, _
from app.core.resources import config_dir

THEMES = (SYSTEM, "light", "dark")


@dataclass(frozen=True)
class Preferences:
    language: str = SYSTEM
    theme: str = SYSTEM
    folders: tuple[str, ...] = ()
    """The installs that the user has opened, the latest first."""
    marks: tuple[str, ...] = ()
    """By which the latest is known again if it moves."""


def load_preferences() -> Preferences:
    """Reads the preferences. It never fails: what cannot be read gets its default."""
    return store.PREFERENCES.read_or_none(_file(), _parse) or Preferences()


def save_preferences(preferences: Preferences) -> None:
    store.PREFERENCES.refuse_if_newer(_file())
    try:
        store.PREFERENCES.write(_file(), dataclasses.asdict(preferences))
    except OSError as error:
        raise settings_not_saved(error) from error


def settings_not_saved(error: OSError) -> SageUpError:
    return SageUpError(
        _("Your settings could not be saved: {reason}.").format(reason=error.strerror),
        _("Check that you may write to {folder}.").format(folder=config_dir()),
    )


def _file() -> Path:
    return config_dir() / "preferences.json"


def _parse(fields: dict[str, object]) -> Preferences:
    language, theme = fields.get("language"), fields.get("theme")
    return Preferences(
        language if isinstance(language, str) and language in LANGUAGES else SYSTEM,
        theme if isinstance(theme, str) and theme in THEMES else SYSTEM,
        _texts(fields.get("folders")),
        _texts(fields.get("marks")),
    )


def _texts(stored: object) -> tuple[str, ...]:
    return tuple(each for each in stored if isinstance(each, str)) if isinstance(stored, list) else ()
