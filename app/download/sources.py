"""Where a file can be had: its publisher, the user's package indexes, and mirrors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name

from app.download.pip_settings import read_pip_settings
from app.download.settings import NetworkSettings

MAX_PAGE_BYTES = 20 * 2**20

MIRRORS = {
    "https://github.com/": ("https://ghfast.top/https://github.com/", "https://gh-proxy.com/https://github.com/"),
    "https://huggingface.co/": ("https://hf-mirror.com/",),
    "https://download.pytorch.org/whl/": (
        "https://mirror.sjtu.edu.cn/pytorch-wheels/",
        "https://mirrors.aliyun.com/pytorch-wheels/",
    ),
}
"""Third parties in China, so they serve only files whose hash is known from elsewhere."""


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str | None


def with_mirrors(url: str, settings: NetworkSettings) -> list[str]:
    mirrors = [
        copy + url[len(start) :] for start, copies in MIRRORS.items() if url.startswith(start) for copy in copies
    ]
    return {"auto": [url, *mirrors], "first": [*mirrors, url], "off": [url]}[settings.mirrors]


def index_urls(settings: NetworkSettings, prefix: Path | None = None) -> list[str]:
    """The package indexes to ask, in order, each ending in a slash."""
    pip = read_pip_settings(prefix)
    main = [url for url in (settings.index_url, pip.index_url) if url] or [_default_index()]
    urls = (url.rstrip("/") + "/" for url in (*main, *pip.extra_index_urls))
    return [url for url in dict.fromkeys(urls) if url.startswith(("http://", "https://"))]


def _default_index() -> str:
    from unearth import PackageFinder

    return str(PackageFinder().sources[0]["url"])


def project_page(index: str, filename: str) -> str:
    return f"{index}{canonicalize_name(filename.partition('-')[0])}/"


def find_link(page: str, page_url: str, filename: str) -> Link | None:
    """Reads a package index's page. An https page is not believed about an http file."""
    schemes = ("https",) if page_url.startswith("https:") else ("http", "https")
    for href in _hrefs(page):
        try:
            url, _hash, fragment = urljoin(page_url, href).partition("#")
            parts = urlsplit(url)
        except ValueError:
            continue
        if parts.scheme in schemes and unquote(parts.path.rpartition("/")[2]).lower() == filename.lower():
            stated = re.fullmatch(r"sha256=([0-9a-f]{64})", fragment.lower())
            return Link(url, stated[1] if stated else None)
    return None


def _hrefs(page: str) -> Iterator[str]:
    found: list[str] = []

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            found.extend(value for name, value in attrs if (tag, name) == ("a", "href") and value)

    try:
        Anchors().feed(page)
    except AssertionError:  # how the parser refuses some broken markup
        return
    yield from found
