"""One Python, torch and card, and what fits them."""

from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from app.core.i18n import _
from app.core.machine import Machine
from app.resolver.builds import Build, MajorMinor, Torch, major_minor, version_or_none
from app.resolver.index import Index
from app.resolver.rules import SAGE, TRITON, TorchFloor, Withdrawal
from app.resolver.wheels import PublishedWheel, Python

TURING = (7, 5)
_OWN_KERNELS_TORCH = (2, 5)
_OWN_KERNELS_PYTHON = (3, 10)


@dataclass(frozen=True)
class Target:
    """Answers which wheels suit one Python, torch and card."""

    index: Index
    python: Python
    torch: Torch | None
    card: MajorMinor | None
    """The compute capability of the NVIDIA card that ComfyUI uses, if there is one."""
    driver: str | None = None
    floor: TorchFloor | None = None
    """The strictest of the demands that ComfyUI's own packages make on torch."""

    @classmethod
    def of(cls, machine: Machine, index: Index) -> "Target":
        python = Python(major_minor(machine.python), machine.platform, machine.free_threaded)
        torch = Torch.parse(machine.packages.get("torch"), windows=python.on_windows)
        card = machine.gpu.compute_capability if machine.gpu and machine.gpu.vendor == "nvidia" else None
        floors = (floor for floor in index.rules.torch_floors if floor.covers(machine.packages.get(floor.package)))
        return cls(index, python, torch, card, machine.driver, max(floors, key=lambda floor: floor.torch, default=None))

    def with_torch(self, version: Version) -> "Target":
        return replace(self, torch=Torch.parse(str(version)))

    @property
    def torch_drives_card(self) -> bool:
        """Whether this torch holds code for the card."""
        if not (self.card and self.torch and self.torch.kind == "cuda"):
            return False
        if self.torch.cuda is None:
            return True
        if self.card < TURING:
            return self.torch.cuda < self.index.rules.drops_old_cards
        return self.torch.cuda >= self.index.rules.card(self.card).cuda

    @property
    def torch_is_too_old(self) -> bool:
        """Whether ComfyUI itself cannot start on this torch."""
        return bool(self.floor and self.torch and self.torch.minor < self.floor.torch)

    @property
    def torch_serves(self) -> bool:
        """Whether there is any point in installing something for this torch."""
        return self.torch_drives_card and not self.torch_is_too_old

    @property
    def torch_may_drive_card(self) -> bool:
        """As `torch_drives_card`, but lenient with the first CUDA 12.8 builds, which still served some old cards."""
        early = self.torch and self.torch.cuda == self.index.rules.drops_old_cards and self.torch.minor <= (2, 7)
        return self.torch_drives_card or bool(early and self.card and self.card < TURING)

    @property
    def missing_driver(self) -> str | None:
        """The oldest driver that can run this torch, if the PC's is older still."""
        if not (self.torch and self.torch.cuda and self.driver):
            return None
        floor = self.index.rules.driver_floor(self.torch.cuda, windows=self.python.on_windows)
        return floor if floor and major_minor(self.driver) < major_minor(floor) else None

    @property
    def suits_own_kernels(self) -> bool:
        """Whether our kernels can run here, leaving the driver aside."""
        new_torch = self.torch is not None and self.torch.minor >= _OWN_KERNELS_TORCH
        new_card = self.card is not None and self.card >= TURING
        return self.torch_serves and new_torch and new_card and self.python.minor >= _OWN_KERNELS_PYTHON

    @cached_property
    def suits_upstream(self) -> bool:
        """Whether a SageAttention, and on Windows a Triton, can be had for it, leaving the driver aside."""
        return self.torch_serves and bool(self.wheels(SAGE)) and (self.has_triton or not self.python.on_windows)

    @property
    def has_triton(self) -> bool:
        return bool(self.wheels(TRITON))

    @property
    def torch_is_unknown(self) -> bool:
        """Whether the rules name no Triton for this torch, because it is newer than they are."""
        known = self.index.rules.triton_for_torch
        return self.torch is not None and self.torch.minor not in known and self.torch.minor > min(known)

    @cached_property
    def triton_minor(self) -> MajorMinor | None:
        """The Triton minor that suits this torch and card.

        A torch newer than the rules gets the newest Triton, as plain kernels mostly survive such a mismatch.
        """
        if not (self.torch and self.card and self.card >= TURING):
            return None
        rules = self.index.rules
        earlier = [minor for minor in rules.triton_for_torch if minor <= self.torch.minor]
        if not earlier:
            return None
        card = rules.card(self.card)
        minor = min(rules.triton_for_torch[max(earlier)], card.newest_triton)
        return minor if minor >= card.oldest_triton else None

    def wheels(self, name: str, *, any_publisher: bool = False) -> list[PublishedWheel]:
        """The package's wheels that fit, best first."""
        any_publisher |= not self.index.rules.packages[name].only_these_publishers
        offered = self.index.offered(name, self.python, any_publisher=any_publisher)
        fitting = (wheel for wheel in offered if self._fits(name, wheel.version))
        return sorted(fitting, key=self._merit, reverse=True)

    def fault_of(self, name: str, installed: str) -> str | None:
        """Why an installed package should be replaced, as the end of a sentence; None if it is fine."""
        if not (version := version_or_none(installed)):
            return _("its version cannot be read")
        build = self.index.rules.packages[name].build_of(version)
        for rule in self.index.rules.withdrawn:
            if rule.covers(name, version) and rule.bites(self.card, build) and not rule.mended_in:
                return _(rule.reason)
        if name == TRITON:
            ahead = (
                self.torch_is_unknown
                and self.card != TURING
                and major_minor(installed) > (self.triton_minor or (99, 0))
            )
            return None if ahead or self._fits(name, version) else _("it does not match your PyTorch and graphics card")
        if name == SAGE and version.major < 2:
            # On Turing both generations run the same kind of Triton kernels.
            return None if self.card == TURING else _("it is the first generation, which many nodes refuse")
        if build.torch is None:
            # On Linux, building it oneself is the usual way.
            return _("it does not say which PyTorch it was built for") if self.python.on_windows else None
        return None if self._fits(name, version) else _("it was built for another PyTorch or graphics card")

    def mended_since(self, name: str, installed: str) -> Withdrawal | None:
        """A milder fault of the installed build, if a build that fits has cured it."""
        version, package = version_or_none(installed), self.index.rules.packages[name]
        best = max((package.build_of(wheel.version).revision for wheel in self.wheels(name)), default=0)
        mild = (rule for rule in self.index.rules.withdrawn if 0 < rule.mended_in <= best)
        return next((rule for rule in mild if version and rule.covers(name, version)), None)

    def _fits(self, name: str, version: Version) -> bool:
        if name == TRITON:
            return (version.major, version.minor) == self.triton_minor
        package = self.index.rules.packages[name]
        if not self.torch or self.card not in package.cards:
            return False
        build = package.build_of(version)
        return build.serves(self.torch) and (build.cuda or (0, 0)) >= self.index.rules.card(self.card).cuda

    def _merit(self, wheel: PublishedWheel) -> tuple[object, ...]:
        package = self.index.rules.packages[wheel.name]
        build = package.build_of(wheel.version)
        # A revision sits inside the local version, where version order does not see it as a number.
        return (
            package.published(wheel.url),
            wheel.vetted,
            not wheel.version.is_prerelease,
            self._is_exact(build),
            wheel.version.release,
            wheel.sha256 is not None,
            build.revision,
            wheel.version.post or 0,
            self.torch is not None and build.cuda == self.torch.cuda,
            wheel.version,
            wheel.filename,
        )

    def _is_exact(self, build: Build) -> bool:
        if build.torch is None or self.torch is None:
            return True
        return build.and_higher or len(build.torch.release) < 3 or build.torch == self.torch.version
