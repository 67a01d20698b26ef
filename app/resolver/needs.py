"""What an installed package asks of others, as its METADATA says."""

import contextlib
from email.parser import HeaderParser

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from app.core.names import canonical_name
from app.resolver.builds import version_or_none

_WINDOWS = {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}
_LINUX = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}


def needs_in(metadata: str, python: str | None, *, windows: bool) -> dict[str, SpecifierSet]:
    """The packages that it cannot do without on this system, each with the versions that will do."""
    system = {**(_WINDOWS if windows else _LINUX), "extra": ""}
    if python:
        system |= {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}
    needs: dict[str, SpecifierSet] = {}
    for line in HeaderParser().parsestr(metadata).get_all("Requires-Dist", []):
        with contextlib.suppress(InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            need = Requirement(line.strip())
            if need.marker is None or need.marker.evaluate(system):
                name = canonical_name(need.name)
                needs[name] = needs.get(name, SpecifierSet()) & need.specifier
    return needs


def satisfies(installed: str | None, wanted: SpecifierSet) -> bool:
    """A version that cannot be read passes, since nothing is known against it."""
    version = version_or_none(installed)
    return installed is not None and (version is None or wanted.contains(version, prereleases=True))
