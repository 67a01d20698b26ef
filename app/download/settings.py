"""How SageUp reaches the internet. Secrets are never part of this: see `secrets`."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from app.core.errors import SageUpError
from app.core.i18n import _
from app.core.json_data import from_json_data
from app.core.resources import config_dir

FORMAT = 1
SYSTEM_PROXY = "system"
NO_PROXY = "none"
MIRROR_MODES = ("auto", "first", "off")


@dataclass(frozen=True)
class NetworkSettings:
    proxy: str = SYSTEM_PROXY
    """"system", "none", or a proxy's address without a password."""
    proxy_user: str = ""
    index_url: str = ""
    """A package index to use before those of pip's settings."""
    mirrors: str = "auto"
    """"auto" turns to a mirror when the publisher fails or is slow; "first" starts with the mirrors."""

    def __post_init__(self) -> None:
        if self.mirrors not in MIRROR_MODES:
            raise SageUpError(_("Mirrors must be one of: {choices}.").format(choices=", ".join(MIRROR_MODES)))
        if self.proxy not in (SYSTEM_PROXY, NO_PROXY):
            _check_address(self.proxy)
        if self.index_url:
            _check_address(self.index_url)


def _check_address(address: str) -> None:
    if "@" in address:
        raise SageUpError(_("An address must not hold a password."), _("Enter the user name and password separately."))
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        what = _("{address} is not a web address.").format(address=address)
        raise SageUpError(what, _("It must start with http:// or https://."))


def load_settings() -> NetworkSettings:
    try:
        return from_json_data(NetworkSettings, _read())  # type: ignore[no-any-return]
    except (ValueError, TypeError, RecursionError) as error:
        # Going on without a proxy that the user had asked for would be worse than stopping.
        raise SageUpError(
            _("The network settings in {file} are damaged.").format(file=_file()),
            _("Save them again in Settings, or delete that file."),
        ) from error


def save_settings(settings: NetworkSettings) -> None:
    try:
        _read()
    except (ValueError, TypeError, RecursionError):
        _file().unlink()
    draft = _file().with_suffix(".new")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(json.dumps({"format": FORMAT, **dataclasses.asdict(settings)}, indent=2), "utf-8")
    draft.replace(_file())


def _file() -> Path:
    return config_dir() / "network.json"


def _read() -> dict[str, object]:
    if not _file().exists():
        return {}
    fields = dict(json.loads(_file().read_bytes()))
    if fields.get("format", FORMAT) > FORMAT:
        raise SageUpError(_("Your settings were saved by a newer SageUp."), _("Update SageUp to change them."))
    return fields
