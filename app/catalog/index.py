"""Loads what the resolver works from: the curated index, the listings last read, and what ships inside the app."""

import hashlib
import json
import tomllib
from functools import cache
from pathlib import Path

from app.core.errors import SageUpError
from app.core.machine import Machine
from app.core.plan import Artifact, Origin, Plan
from app.core.resources import cache_dir, resource_path
from app.kernels_bundle import packing
from app.resolver.index import Index, Listings
from app.resolver.resolve import resolve
from app.resolver.rules import Rules, check_format, parse_rules
from app.resolver.wheels import PublishedWheel
from app.resolver.wishes import Bundled, OwnWheel, Wishes


@cache
def curated_rules() -> Rules:
    return _read_rules(resource_path("index"))


@cache
def curated_index() -> Index:
    """The index that ships with the app."""
    return read_index(resource_path("index"))


def read_index(folder: Path) -> Index:
    """Reads the rules.toml and wheels.json in a folder."""
    return Index(_read_rules(folder), read_wheels(folder / "wheels.json"))


def read_wheels(path: Path) -> tuple[PublishedWheel, ...]:
    stored = json.loads(path.read_bytes())
    check_format(stored)
    return tuple(map(PublishedWheel.from_row, stored["wheels"]))


def _read_rules(folder: Path) -> Rules:
    return parse_rules(tomllib.loads((folder / "rules.toml").read_text("utf-8")))


def current_index() -> Index:
    listings = remembered_listings()
    return curated_index().extended(listings) if listings != Listings() else curated_index()


def plan_for(machine: Machine, wishes: Wishes) -> Plan:
    """Resolves against all that is known now. It needs no network."""
    return resolve(machine, current_index(), wishes, bundled())


def remembered_listings() -> Listings:
    """A cache: one that is damaged, or that a newer SageUp wrote, counts as empty."""
    try:
        return Listings.from_plain(json.loads(listings_file().read_bytes()))
    except (OSError, ValueError, RecursionError, SageUpError):
        return Listings()


def listings_file() -> Path:
    return cache_dir() / "listings.json"


def bundled() -> Bundled:
    node = packing.source_files("comfy_node")
    stand_in = _own_wheel(packing.SAGE_STAND_IN) if packing.source_files("sage_stand_in") else None
    return Bundled(_own_wheel(packing.KERNELS), stand_in, packing.version_of(node) if node else None)


def _own_wheel(name: str) -> OwnWheel:
    wheel = packing.bundled_wheel(name)
    digest = hashlib.sha256(wheel.content).hexdigest()
    return OwnWheel(name, wheel.version, Artifact(wheel.filename, Origin.BUNDLED, None, digest, len(wheel.content)))
