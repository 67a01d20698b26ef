"""The backends, reasons and records that the app, the probes, the router and the node share.

The app imports this module, so it must never import torch, or any other module of this package.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypedDict

KERNELS_PACKAGE = "sageup-kernels"
QUALITIES = ("exact", "balanced", "fastest")
PROFILE_FILE, PROFILE_FORMAT = "profile.json", 1
CLEAR_WIN = 0.97
"""A backend has to take less than this share of its rival's time. A smaller gain is within the timing's noise."""
ACCURACY_CHECKS = frozenset({"peaked", "channel-outliers", "token-outliers", "sink", "sinks"})
"""The checks on data that is hard to quantise. The Balanced quality uses only backends that pass them."""


def N_(text: str) -> str:
    """Marks a text for the app's translators."""
    return text


@dataclass(frozen=True)
class Backend:
    """One way to compute attention."""

    name: str
    label: str
    package: str
    quantises: bool = False
    scratch: float = 0.0
    """The working memory that a long self-attention call needs, as a multiple of the result's size."""
    has_32_bit_offsets: bool = False
    helpers: tuple[str, ...] = ()
    """Other packages whose update makes its measurements stale."""
    is_coarse: bool = False
    """Whether its error can show in the picture, so that only the Fastest quality uses it."""

    @property
    def is_ours(self) -> bool:
        return self.package == KERNELS_PACKAGE


_TRITON = ("triton", "triton-windows")
PYTORCH = Backend("pytorch", "PyTorch", "torch")
"""What ComfyUI uses when nothing is installed."""
KITCHEN = Backend("comfy-kitchen", "comfy-kitchen", "comfy-kitchen", quantises=True, scratch=1.5, helpers=_TRITON)
SAGE = Backend(
    "sageattention",
    "SageAttention",
    "sageattention",
    quantises=True,
    scratch=2.0,
    has_32_bit_offsets=True,
    helpers=_TRITON,
)
SAGE_FP16 = replace(SAGE, name="sageattention-fp16", label="SageAttention fp16")
"""Its kernel with float16 sums, which its own choice passes over on RTX 30 cards."""
SAGE_3 = Backend(
    "sageattn3",
    "SageAttention 3",
    "sageattn3",
    quantises=True,
    scratch=3.0,
    has_32_bit_offsets=True,
    helpers=_TRITON,
    is_coarse=True,
)
OWN_MMA = Backend("sageup-mma", "SageUp", KERNELS_PACKAGE, quantises=True, scratch=0.5)
OWN_WGMMA = Backend("sageup-wgmma", "SageUp Hopper", KERNELS_PACKAGE, quantises=True, scratch=0.9)
BACKENDS = {
    backend.name: backend
    for backend in (
        PYTORCH,
        Backend("sdpa-flash", "PyTorch flash", "torch"),
        Backend("sdpa-cudnn", "PyTorch cuDNN", "torch"),
        Backend("sdpa-efficient", "PyTorch efficient", "torch", has_32_bit_offsets=True),
        KITCHEN,
        SAGE,
        SAGE_FP16,
        SAGE_3,
        OWN_MMA,
        OWN_WGMMA,
    )
}

SPARSE = "sageup-sparse"
"""The name under which sparse calls are counted. It is no backend, since it serves only where the user chose it."""
SPARSE_LABEL = "SageUp Sparse"
SPARSE_CHECKS = "sparse-"
"""How the names of its checks begin, among those of our dense backends."""

PACKS_KERNEL = "attention_of_pack"
USERS_KERNELS = {
    "attention_sage": "--use-sage-attention",
    "attention_comfy_kitchen_int8": "comfy-kitchen",
    "attention_override_sage": "Patch Sage Attention KJ",
    PACKS_KERNEL: "sageattn",
}
"""Labels for the names under which calls are counted that were left to the kernel that the user had."""
BACKEND_LABELS = {name: backend.label for name, backend in BACKENDS.items()} | USERS_KERNELS | {SPARSE: SPARSE_LABEL}
"""For every name under which calls are counted."""


class Reason(NamedTuple):
    """Why a call was not served by the fastest backend, or never reached the router."""

    in_log: str
    in_app: str


REASONS = {
    "off": Reason("SageUp is switched off", N_("SageUp was switched off.")),
    "no-kernels": Reason(
        "SageUp's kernels are missing; install again in SageUp",
        N_("SageUp's own attention is missing from this ComfyUI. Click Install Sage again."),
    ),
    "own-override": Reason(
        "another node in the workflow chooses the attention",
        N_("A node in the workflow chooses the attention itself, and SageUp respects that."),
    ),
    "checkpoint": Reason(
        "the model file names its own attention",
        N_("The model file names its own attention, and SageUp respects that."),
    ),
    "no-model": Reason(
        "no model ran through ComfyUI's sampler: the result was cached, or a node pack runs its own model",
        N_("No model ran through ComfyUI's sampler: the result was remembered, or a node pack runs its own."),
    ),
    "no-calls": Reason(
        "this model does not let nodes replace its attention",
        N_("This model does not let nodes replace its attention."),
    ),
    "no-gpu": Reason("the model is not on an NVIDIA card", N_("The model did not run on an NVIDIA graphics card.")),
    "no-profile": Reason(
        "the card has not been tested; run the test in SageUp",
        N_("Your graphics card has not been tested yet. Run the test on the Speed page."),
    ),
    "stale-profile": Reason(
        "PyTorch or the card has changed since the test; open SageUp, which offers the repair",
        N_("Something was updated since your card was tested. Run the test on the Speed page again."),
    ),
    "fastest": Reason("nothing was faster", N_("Nothing was faster for this work on your card.")),
    "unmeasured": Reason(
        "not a kind of call that was measured", N_("This kind of work was not measured on your card.")
    ),
    "query-mask": Reason(
        "a mask that no backend was proved on", N_("This work uses a kind of mask that no faster method was proved on.")
    ),
    "exact": Reason(
        "exact attention was asked for", N_("The model or your quality setting asked for exact attention.")
    ),
    "restricted": Reason(
        "the faster backend is not among those allowed", N_("The faster method was not among those that you allowed.")
    ),
    "failed-check": Reason(
        "the faster backend failed the test for such calls",
        N_("The faster method failed the test for this kind of work."),
    ),
    "raised": Reason(
        "the faster backend raised an error",
        N_("The faster method reported an error, so the work was redone without it."),
    ),
    "wrong": Reason(
        "the faster backend gave a wrong result",
        N_("The faster method gave a wrong result, so the work was redone without it."),
    ),
    "non-finite": Reason(
        "the faster backend gave NaN",
        N_("The faster method would have given a black picture, so the work was redone without it."),
    ),
    "crashed": Reason(
        "the faster backend once crashed ComfyUI",
        N_("ComfyUI once stopped inside the faster method. Run the test on the Speed page to try it again."),
    ),
    "out-of-memory": Reason("the faster backend ran out of memory", N_("The faster method ran out of memory.")),
    "graph-capture": Reason(
        "a CUDA graph was being recorded",
        N_("ComfyUI was recording this work before the faster method could be checked."),
    ),
    "too-large": Reason(
        "too large for the faster backend's 32-bit offsets",
        N_("This work is too large for the faster method, which would have given noise."),
    ),
    "more-memory": Reason(
        "the faster backend needs more memory than the workflow's own",
        N_("The faster method needs more memory than the one that you had."),
    ),
    "pack-changed": Reason(
        "a node pack has changed, so its attention is left alone",
        N_("A node pack in this workflow has changed, so SageUp left its attention alone. Update SageUp."),
    ),
    "training": Reason("gradients were needed", N_("The faster methods cannot be used for training.")),
}
NO_PROFILE_REASONS = frozenset({"no-gpu", "no-profile", "stale-profile"})
"""With these, there was no measurement to route by."""

LEVERS = {
    "forecast": Reason("forecast steps", N_("Forecast steps")),
    "sparse": Reason("sparse attention", N_("Sparse attention")),
    "int8": Reason("INT8 layers", N_("8-bit layers")),
    "fp16": Reason("fp16 accumulation", N_("Faster fp16 sums")),
}
"""The ways of doing less work that tuning chooses among."""
OBSTACLES = {
    "own-cache": Reason("the workflow has a cache of its own", N_("The workflow has a cache of its own.")),
    "few-steps": Reason("too few steps", N_("There are too few steps to skip any.")),
    "other-sampler": Reason("tuned with another sampler", N_("It was tuned with another sampler.")),
    "irregular": Reason(
        "the steps are not regular", N_("This sampler goes back and forth, or works on one part at a time.")
    ),
    "small": Reason("the job is too small", N_("The job is too small to gain from it.")),
    "no-sparse": Reason(
        "no attention call suits it", N_("The job is too small for it, or it has not passed the test on your card.")
    ),
    "not-fp16": Reason("the model does not run in fp16 on a card", N_("The model does not run in fp16 on a card.")),
    "already-on": Reason("ComfyUI does that already", N_("ComfyUI does that already.")),
    "too-old": Reason("ComfyUI or PyTorch is too old", N_("Your ComfyUI or PyTorch is too old for it.")),
    "model-kind": Reason(
        "the model cannot be converted", N_("This model is compressed, compiled or patched in a way that rules it out.")
    ),
    "memory": Reason("too little memory", N_("There is not enough free memory to prepare it.")),
    "other-card": Reason("tuned on another card", N_("It was tuned on another graphics card.")),
    "fault": Reason("it failed", N_("It failed, so the work was done without it.")),
    "slower": Reason("it was not faster", N_("It was not faster on your card.")),
    "spoils": Reason("it changed the result too much", N_("It changed the result too much for what it saved.")),
    "no-time": Reason("it was not tried", N_("It was not tried, to keep the search short.")),
}
"""Why a lever is not used."""


@dataclass(frozen=True)
class NodeSettings:
    """What the user has set for the node."""

    enabled: bool = True
    quality: str = "balanced"
    keep_workflow_choice: bool = False
    """Leaves attention alone wherever a node or a model file chooses it."""


SETTINGS_FORMAT = 1


def settings_from(stored: object) -> NodeSettings:
    """Reads the JSON of the node's settings file. Whatever cannot be understood gets its default."""
    if not isinstance(stored, dict) or stored.get("format") != SETTINGS_FORMAT:
        return NodeSettings()
    return NodeSettings(
        enabled=stored.get("enabled") is not False,
        quality=stored["quality"] if stored.get("quality") in QUALITIES else NodeSettings.quality,
        keep_workflow_choice=stored.get("keep_workflow_choice") is True,
    )


class Served(TypedDict):
    """One row of a run's counts."""

    backend: str
    reason: str
    """A key of `REASONS`, or empty where the first choice served."""
    calls: int


class LeverUse(TypedDict):
    """What became of one kept lever in a run."""

    lever: str
    obstacle: str
    """A key of `OBSTACLES`, or empty where the lever was used."""


class _TunedRun(TypedDict, total=False):
    """What is stored only about some runs: those that were routed, and those of a model that has been tuned."""

    saved: float
    """An estimate of the seconds that routing saved."""
    models: list[str]
    """The digests by which kept tunings know them."""
    levers: list[LeverUse]


class RunCounts(_TunedRun):
    """What the node stores about a run."""

    time: float
    served: list[Served]
    notes: list[str]


class ModelShape(TypedDict):
    """A real model's attention call, on which the backends are raced."""

    model: str
    shape: list[int]
    dtype: str


class ProbeRequest(TypedDict):
    probe: str
    """A backend's name, "package", "triton" or "compile"."""
    models: list[ModelShape]
    precision: str | None
    """The type in which this ComfyUI computes, if that is not each model's own."""
    ahead: str | None
    """One of `AHEAD_PARTS`, for a process that only compiles ahead of the backend's probe."""
    takes_turns: bool
    """Whether the probe waits for `turn_file` before each step that uses the card."""


AHEAD_PARTS = ("grid", "models")
STEPS_ALONE = frozenset({"tune", "race"})
"""The steps of a probe that need the card to themselves. "check" can share it, and "compile" does not use it."""


def turn_file(step_number: int) -> str:
    """Appears beside a probe's records when it may take that step. It holds the times to beat, by `point_name`."""
    return f"turn-{step_number}.json"


def point_name(shape: Sequence[int], dtype: str, masked: bool) -> str:
    return f"{list(shape)} {dtype} {masked}"


class Outcome(TypedDict):
    """How a backend's result compared with the reference."""

    passed: bool
    error: float | None
    """The relative error. None if the backend raised, or gave NaN or infinity."""
    raised: str | None


class CheckRecord(Outcome):
    type: Literal["check"]
    name: str
    plain: bool
    """Whether the data was ordinary, so that failing it rules the backend out."""


class KindRecord(Outcome):
    type: Literal["kind"]
    head_dim: int
    dtype: str
    masked: bool


class TimeRecord(TypedDict):
    type: Literal["time"]
    model: str
    """Empty for a point of the router's grid."""
    shape: tuple[int, int, int, int, int]
    dtype: str
    masked: bool
    ms: float


class MachineRecord(TypedDict):
    type: Literal["machine"]
    fingerprint: dict[str, str | None]


class StepRecord(TypedDict):
    type: Literal["step"]
    name: str


class UnavailableRecord(TypedDict):
    type: Literal["unavailable"]
    reason: str


class EventRecord(TypedDict):
    type: Literal["loaded", "out-of-memory", "done"]


ProbeRecord = CheckRecord | KindRecord | TimeRecord | MachineRecord | StepRecord | UnavailableRecord | EventRecord
"""One line of a probe's findings."""
