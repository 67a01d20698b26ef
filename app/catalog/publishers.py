"""Asks GitHub, PyPI and the torch index what they hold."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import httpx
from packaging.version import Version

from app.catalog.remote_wheel import metadata_by_ranges
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.resolver import published
from app.resolver.builds import MajorMinor, cuda_tag, dotted
from app.resolver.rules import Package, TorchRelease
from app.resolver.wheels import PublishedWheel, Python

GITHUB_API = "https://api.github.com"
_MOST_PAGES = 10
_COMPANIONS_TRIED = 4
_TIMEOUT_SECONDS = 10


class ListingFailed(SageUpError):
    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(what, advice, state="")


@dataclass(frozen=True)
class Addresses:
    pypi: str
    torch: str
    github: str = GITHUB_API


class Publishers:
    """Reads the publishers' pages. A host that has failed once is not asked again."""

    def __init__(self, client: httpx.Client, addresses: Addresses, monitor: Monitor) -> None:
        self._client, self._addresses, self._monitor = client, addresses, monitor
        self._failed_hosts: dict[str, ListingFailed] = {}

    def wheels_of(self, name: str, package: Package) -> Iterator[PublishedWheel]:
        if package.pypi:
            yield from (replace(wheel, url=None) for wheel in self._page(self._addresses.pypi, name))
        if package.github:
            for page in self.release_pages(package.github[0]):
                yield from (wheel for wheel in published.release_wheels(page) if wheel.name == name)

    def release_pages(self, repository: str) -> Iterator[object]:
        """All releases, newest first: the latest alone may be for another maker's cards."""
        url = f"{self._addresses.github}/repos/{repository}/releases?per_page=100"
        for _page in range(_MOST_PAGES):
            if (response := self._get(url, "application/vnd.github+json")) is None:
                return
            try:
                yield response.json()
            except ValueError:
                raise ListingFailed(_("{host} sent something that is not a listing.").format(host=_host(url))) from None
            url = response.links.get("next", {}).get("url", "")
            if not url.startswith(self._addresses.github + "/"):
                return

    def torch_wheels(self, name: str, cuda: MajorMinor) -> list[PublishedWheel]:
        wheels = self._page(f"{self._addresses.torch}/{cuda_tag(cuda)}", name)
        return [wheel for wheel in wheels if wheel.version.local == cuda_tag(cuda) and not wheel.version.is_prerelease]

    def triton_for(self, torch: MajorMinor) -> MajorMinor | None:
        """The Triton minor that goes with a torch minor, from the metadata of its Linux wheel."""
        wheels = [
            wheel
            for wheel in self._page(self._addresses.pypi, "torch")
            if wheel.version.release[:2] == torch and "linux" in wheel.tags[2] and "x86_64" in wheel.tags[2]
        ]
        return published.triton_of(self._metadata(max(wheels, key=lambda wheel: wheel.version))) if wheels else None

    def release_of(
        self, torch: PublishedWheel, cuda: MajorMinor, python: Python, others: list[PublishedWheel]
    ) -> TorchRelease | None:
        """The newest torchvision and torchaudio whose own metadata accepts this torch."""
        public, companions = Version(torch.version.public), []
        for name in ("torchvision", "torchaudio"):
            newest = sorted((wheel for wheel in others if wheel.name == name), key=lambda w: w.version, reverse=True)
            for wheel in newest[:_COMPANIONS_TRIED]:
                metadata = self._metadata(wheel)
                wanted = published.requirement_on("torch", metadata)
                if metadata and (wanted is None or wanted.contains(public) or wanted.contains(torch.version)):
                    companions.append(wheel.version.public)
                    break
            else:
                return None
        return TorchRelease(str(public), companions[0], companions[1], (cuda,), f"=={dotted(python.minor)}.*", False)

    def size_of(self, wheel: PublishedWheel) -> int | None:
        """Asks the server for a wheel's size, which the torch index does not state."""
        response = self._get(wheel.url, "*/*", "HEAD") if wheel.url else None
        length = response.headers.get("content-length", "") if response else ""
        return int(length) or None if length.isdecimal() else None

    def _page(self, index: str, name: str) -> list[PublishedWheel]:
        response = self._get(f"{index.rstrip('/')}/{name}/", "text/html")
        wheels = published.page_wheels(response.text, str(response.url)) if response else ()
        return [wheel for wheel in wheels if wheel.name == name]

    def _metadata(self, wheel: PublishedWheel) -> str:
        if response := self._get(f"{wheel.url}.metadata", "*/*"):
            return response.text
        size = self.size_of(wheel)
        return metadata_by_ranges(self._client, wheel.url, size) if wheel.url and size else ""

    def _get(self, url: str, accept: str, method: str = "GET") -> httpx.Response | None:
        """Makes one request. Returns None if there is no such page."""
        self._monitor.check_cancelled()
        host = _host(url)
        if host in self._failed_hosts:
            raise self._failed_hosts[host]
        try:
            response = self._client.request(
                method, url, headers={"Accept": accept}, follow_redirects=True, timeout=_TIMEOUT_SECONDS
            )
        except (httpx.HTTPError, httpx.InvalidURL):
            self._failed_hosts[host] = ListingFailed(_("{host} could not be reached.").format(host=host))
            raise self._failed_hosts[host] from None
        if (minutes := _minutes_to_wait(response)) is not None:
            self._failed_hosts[host] = ListingFailed(
                _("{host} allows no more questions for about {minutes} minutes.").format(host=host, minutes=minutes),
                _("A GitHub token raises that limit."),
            )
            raise self._failed_hosts[host]
        if response.status_code in (403, 404):  # the torch index answers 403 for what it does not have
            return None
        if not response.is_success:
            raise ListingFailed(_("{host} answered with error {code}.").format(host=host, code=response.status_code))
        return response


def _minutes_to_wait(response: httpx.Response) -> int | None:
    """How long a rate limit lasts, or None if the response is not one."""
    retry, reset = response.headers.get("retry-after", ""), response.headers.get("x-ratelimit-reset", "")
    spent = response.headers.get("x-ratelimit-remaining") == "0"
    if not (response.status_code == 429 or (response.status_code == 403 and (spent or retry))):
        return None
    seconds = int(retry) if retry.isdecimal() else int(reset) - time.time() if reset.isdecimal() else 60
    return max(1, math.ceil(seconds / 60))


def _host(url: str) -> str:
    """The host to name in a message, without any password that a mirror's address holds."""
    return urlsplit(url).netloc.rpartition("@")[2]
