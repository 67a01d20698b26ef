"""Why a file could not be had, in words for the user."""

from app.core.errors import SageUpError
from app.core.i18n import _


class DownloadFailed(SageUpError):
    """A file could not be had from any source.

    `reason` is a whole sentence. It names at most a host, since a full address may hold a secret.
    """

    def __init__(self, filename: str, reason: str, advice: str = "", *, is_another_file: bool = False) -> None:
        super().__init__(
            _("{file} could not be downloaded. {reason}").format(file=filename, reason=reason),
            advice or _("Check your internet connection and try again. The download will go on where it stopped."),
        )
        self.is_another_file = is_another_file
        """Whether a whole file arrived, and had another checksum."""


def wrong_hash(filename: str) -> SageUpError:
    return SageUpError(
        _("{file} is not the file that was expected: its checksum is wrong.").format(file=filename),
        _("Try again later. If it keeps happening, update SageUp."),
    )
