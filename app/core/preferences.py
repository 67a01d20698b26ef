"""What the user chose for the app itself: language, theme and which ComfyUI to open."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from app.core.errors import SageUpError
from app.core.i18n import LANGUAGES, SYSTEM, _
from app.core.resources import config_dir

FORMAT = 1
THEMES = (SYSTEM, "light", "dark")


@dataclass(frozen=True)
class Preferences:
    language: str = SYSTEM
    theme: str = SYSTEM
    folders: tuple[str, ...] = ()
    """The installs that the user has opened, the latest first."""


def load_preferences() -> Preferences:
    """Never fails: what cannot be read gets its default."""
    stored = _read()
    if stored.get("format") != FORMAT:
        return Preferences()
    language, theme, folders = stored.get("language"), stored.get("theme"), stored.get("folders")
    return Preferences(
        language if isinstance(language, str) and language in LANGUAGES else SYSTEM,
        theme if isinstance(theme, str) and theme in THEMES else SYSTEM,
        tuple(folder for folder in folders if isinstance(folder, str)) if isinstance(folders, list) else (),
    )


def save_preferences(preferences: Preferences) -> None:
    stored_format = _read().get("format")
    if isinstance(stored_format, int) and stored_format > FORMAT:
        raise SageUpError(_("Your settings were saved by a newer SageUp."), _("Update SageUp to change them."))
    draft = _file().with_suffix(".new")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps({"format": FORMAT, **dataclasses.asdict(preferences)}, indent=2), "utf-8")
        draft.replace(_file())
    except OSError as error:
        raise SageUpError(
            _("Your settings could not be saved: {reason}.").format(reason=error.strerror),
            _("Check that you may write to {folder}.").format(folder=draft.parent),
        ) from error


def _file() -> Path:
    return config_dir() / "preferences.json"


def _read() -> dict[str, object]:
    try:
        stored = json.loads(_file().read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}
