"""Tokens and the proxy's password, in the system's credential store."""

from enum import StrEnum

from app.core.errors import SageUpError
from app.core.i18n import _

_SERVICE = "SageUp"


class Secret(StrEnum):
    GITHUB = "github"
    HUGGING_FACE = "huggingface"
    PROXY = "proxy"


TOKEN_HOSTS = {"api.github.com": Secret.GITHUB, "github.com": Secret.GITHUB, "huggingface.co": Secret.HUGGING_FACE}


def read_secret(secret: Secret) -> str | None:
    import keyring

    try:
        return keyring.get_password(_SERVICE, secret.value)
    except (keyring.errors.KeyringError, OSError):
        return None


def save_secret(secret: Secret, value: str) -> None:
    """An empty value deletes it."""
    import keyring

    if secret is not Secret.PROXY:
        value = value.strip()
        if not (value.isascii() and value.isprintable()):
            raise SageUpError(_("That is not a token."), _("Copy it again from the website."))
    try:
        if value:
            keyring.set_password(_SERVICE, secret.value, value)
        elif read_secret(secret) is not None:
            keyring.delete_password(_SERVICE, secret.value)
    except (keyring.errors.KeyringError, OSError):
        raise SageUpError(
            _("This computer's password store is locked or missing, and SageUp keeps secrets nowhere else."),
            _("Unlock the password store and try again."),
        ) from None
