"""From a plan's artifact to a checked file on this disk."""

from pathlib import Path

from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.core.plan import Artifact, Origin
from app.download import cache
from app.download.errors import DownloadFailed, wrong_hash


def fetch(
    artifact: Artifact,
    monitor: Monitor,
    *,
    offline: bool = False,
    prefix: Path | None = None,
    unreachable: dict[str, str] | None = None,
) -> Path:
    """Returns the path of the checked file, from the cache if it is there.

    `prefix` is the install's Python, whose own pip settings count too. `unreachable` collects the hosts that did
    not answer, each with the reason, so that the next file of the same job does not wait for them again.
    """
    if artifact.origin is Origin.LOCAL:
        return _local(artifact, monitor)
    try:
        if path := cache.cached(artifact, monitor):
            return path
        if offline:
            raise SageUpError(
                _("{file} has not been downloaded yet, and SageUp was told to stay offline.").format(
                    file=artifact.filename
                ),
                _("Install once with the internet, or bring an offline bundle."),
            )
        from app.download.remote import download_to_cache

        return download_to_cache(artifact, monitor, prefix, unreachable)
    except OSError as error:
        reason = _("It could not be saved: {reason}.").format(reason=error.strerror)
        raise DownloadFailed(artifact.filename, reason, _("Free some space and try again.")) from error


def _local(artifact: Artifact, monitor: Monitor) -> Path:
    path = Path(artifact.location or artifact.filename)
    if not path.is_file():
        raise SageUpError(_("The file {file} does not exist.").format(file=path), _("Check its name and try again."))
    if artifact.sha256 and cache.sha256_of(path, monitor) != artifact.sha256.lower():
        raise wrong_hash(artifact.filename)
    return path
