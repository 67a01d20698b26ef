"""Where a file can be had: its publisher, the user's package indexes, and mirrors."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

from packaging.utils import canonicalize_name

from app.core.index_page import listed_files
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
    """The index that pip uses unless it is told otherwise."""
    from distlib.index import DEFAULT_INDEX

    return urljoin(str(DEFAULT_INDEX), "/simple/")


def project_page(index: str, filename: str) -> str:
    return f"{index}{canonicalize_name(filename.partition('-')[0])}/"


def find_link(page: str, page_url: str, filename: str) -> Link | None:
    """Finds one file on a package index's page."""
    for file in listed_files(page, page_url):
        if _words_of(file.filename) == _words_of(filename):
            return Link(file.url, file.sha256)
    return None


def _words_of(filename: str) -> list[str]:
    """A wheel's name and its metadata may differ in case, in dots for underscores, and in the order of its tags."""
    name, *rest = filename.lower().removesuffix(".whl").split("-")
    return [canonicalize_name(name), *rest[:-3], *(".".join(sorted(tags.split("."))) for tags in rest[-3:])]
