"""Reads a project's page in a package index (PEP 503)."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit


@dataclass(frozen=True)
class ListedFile:
    filename: str
    url: str
    sha256: str | None
    requires_python: str
    yanked: bool


def listed_files(html: str, page_url: str) -> Iterator[ListedFile]:
    """The files that the page links to. It skips what it does not understand, and an http link on an https page."""
    schemes = ("https",) if page_url.startswith("https:") else ("http", "https")
    anchors = _Anchors()
    with contextlib.suppress(AssertionError):  # how HTMLParser gives up on a broken declaration
        anchors.feed(html)
    for anchor in anchors.found:
        try:
            url, _hash, fragment = urljoin(page_url, anchor.get("href") or "").partition("#")
            parts = urlsplit(url)
        except ValueError:
            continue
        if parts.scheme in schemes:
            digest = re.fullmatch("sha256=([0-9a-f]{64})", fragment.lower())
            yield ListedFile(
                filename=unquote(parts.path.rpartition("/")[2]),
                url=url,
                sha256=digest[1] if digest else None,
                requires_python=anchor.get("data-requires-python") or "",
                yanked="data-yanked" in anchor,
            )


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))
