"""Whose code an error came from, and whether Sage or SageUp had a part in it."""

import re
import sys
from dataclasses import dataclass
from enum import StrEnum

from app.core.machine import NODE_FOLDER
from app.doctor.logs.log import Log


class OwnerKind(StrEnum):
    NODE = "node"
    PACKAGE = "package"
    COMFYUI = "comfyui"
    SAGEUP = "sageup"


@dataclass(frozen=True)
class Blame:
    owner: str | None = None
    kind: OwnerKind | None = None
    node: str | None = None
    """The custom node that was running, or else the node that ComfyUI's report names."""
    sage: bool | None = None
    """Whether SageAttention or Triton was among the frames. None where there are no frames to tell by."""
    sageup: bool | None = None
    suspects: tuple[str, ...] = ()
    """The modules and nodes that the message and then the frames name, the likeliest first."""
    compiling: bool = False
    """Whether torch.compile was at work."""
    pack: str | None = None
    """The innermost custom node among the frames, or else the one that the message names."""


_NODE = re.compile(r"custom_nodes[\\/]+([^\\/\"':]+?)(?:\.py)?(?=[\\/\"':]| module for|\s*$)")
_PACKAGE = re.compile(r"(?:site|dist)-packages[\\/]+(\w+)")
_COMFYUI = re.compile(
    r"[/'](comfy(_\w+)?|api_server|app)/|[/'](execution|nodes|server|folder_paths|latent_preview|node_helpers)\.py"
    r"|comfyui[^/']*/\w+\.py"
)
_NODE_TYPE = re.compile(r"(?:Node Type:\W*|occurred when executing )([^\n*:]+)")
_MODULE = re.compile(r"(?:no module named|module|from|package|metadata was found for) '(\w+)|\b([a-z][\w-]+)[<>=]=\d")
_OF_SAGE = re.compile(r"sageattention|sageattn|sage_func|attention_sage|sage attention|/triton/")
# eval_frame.py is left out, as functions that opt out of compiling run through it too.
_OF_COMPILING = re.compile(r"torch[./]_(inductor|dynamo(?!/eval_frame))|backend='\w+' raised|inductorerror")
_WORDS_OF_PACKAGES = {
    "sageattention": re.compile(r"error running sage|can't import sageattention"),
    "triton": re.compile(r"triton error \[|compilationerror: at \d|\d active drivers|ptxas|_unsafe_update_src"),
    "torch": re.compile(
        r"\b(c10|at)::|(cuda|hip|cudnn) error|cu(blas|dnn)_status|one of its dependencies\.$|unable to find an engine"
        f"|{_OF_COMPILING.pattern}"
    ),
}
"""Messages that name no module, and that only this package prints or causes."""
_PACKAGE_IN_MESSAGE = (
    re.compile(r"^([a-z]\w+)\.[\w.]*(error|exception)\w*: "),
    re.compile(r"(?:no module named|module|cannot import name '\w+' from) '([a-z]\w+)"),
    re.compile(r"failed (?:building wheel for|to build) '?(?!installable)([a-z][\w-]+)"),
    re.compile(r"\b(triton|onnxruntime|opencv|xformers|nunchaku)\b[^ ]*\.(cpp|cc|cuh?|h):\d"),
)
_INTRODUCTION = re.compile(r"' raised:$|exception type:")
_OF_COMFYUI = ("comfy", "comfy_api", "comfy_extras", "comfy_execution", "execution", "nodes", "folder_paths")
_DISPATCH = re.compile(r"/execution\.py.* in \w*(execute|output_data|node_over_list|process_inputs)")
_READS_A_CLASS = re.compile(r"/server\.py.* in node_info|/execution\.py|/comfy_execution/\w+\.py")
_CLASS = re.compile(
    r"type object .(\w+). has no attribute|(?!NoneType)\b([A-Z]\w+). object has no attribute .[A-Z_]{8,}\b"
    r"|(\w+)\.(?:INPUT_TYPES|VALIDATE_INPUTS|IS_CHANGED)\(|retrieving information for the .(.+?). node"
)
_OURS = ("sageup_kernels", "sageup_runtime", "sageup_protocol", NODE_FOLDER)
# Packs wrap these around other people's code, and only pass its errors on.
_WATCHERS = re.compile(r"/sample_error_enhancer\.py|manager/prestartup_script\.py.* in (write|flush|sync_write)")
# These report their callers' mistakes, such as a tensor of the wrong shape.
_MESSENGERS = re.compile(
    r"-packages/(einops|numpy|pil|safetensors|tqdm|requests|urllib3|aiohttp|typing_extensions"
    r"|torch/(nn|utils|amp|autograd|functional|serialization|overrides|_tensor|_ops|_library|_compile|_dynamo/eval_))"
    # Every job passes through these.
    rf"|/{NODE_FOLDER}/(hooks|runs|takeover|events|comfy/(patches|attention)|levers/(attention|tunings))\.py"
    r"|/sageup_runtime/attention/recovery\.py"
)


def blame(log: Log, position: int) -> Blame:
    """Reads the error at this line by its frames, from the failing one outwards, or else by the paths in its text."""
    trace = log.trace(position)
    frames = [at for at in trace if "node type" not in log.plain[at]]
    if not (frames and log.is_crash_frame(frames[0])):
        frames.reverse()
    places = [at for at in frames if not _WATCHERS.search(log.plain[at])] or [position]
    telling = [at for at in places if not _MESSENGERS.search(log.plain[at])]
    owners = [owner for at in (*telling, *places) if (owner := _owner(log, at)) and (at in telling or not _ours(owner))]
    nodes = [name for name, kind in owners if kind is OwnerKind.NODE]
    nearby = (*trace, *range(max(0, position - 3), position + 1))
    running = [match[1].strip(" -") for at in nearby if (match := _NODE_TYPE.search(log.original(at)))]
    # ComfyUI's own frames also end a stack that was cut short, so a message that names another package knows better.
    message = _message_at(log, position)
    named = _owner_of_message(message)
    name, kind = owners[0] if owners else named
    may_be_cut = kind is OwnerKind.COMFYUI and bool(frames) and position <= frames[0]
    is_cut = may_be_cut and _DISPATCH.search(log.plain[frames[0]]) is not None
    if is_cut:
        # The frames so far only lead to the node, and its name does not tell an add-on from one of ComfyUI's own.
        name, kind, nodes = next(iter(running), None), None, []
    if may_be_cut and named[0]:
        name, kind = named
    if kind is OwnerKind.COMFYUI and (node_class := _node_class(log, position, frames)):
        name, kind, running = node_class, None, [*running, node_class]
    absent = False if frames and not is_cut else None
    modules = [match[1] or match[2] for match in _MODULE.finditer(message)]
    texts = [message, *(log.plain[at] for at in frames)]
    of_sage = name == "triton" or any(map(_OF_SAGE.search, texts))
    return Blame(
        name,
        kind,
        next(iter((*nodes, *running)), None),
        of_sage or absent,
        any(map(_ours, owners)) or absent,
        tuple(dict.fromkeys((*modules, *(name for name, _kind in owners)))),
        any(map(_OF_COMPILING.search, texts)),
        next(iter((*nodes, *_NODE.findall(log.original(position)))), None),
    )


def _node_class(log: Log, position: int, frames: list[int]) -> str | None:
    """The node whose class ComfyUI found wanting. No frame of its pack is in such an error."""
    if not (frames and _READS_A_CLASS.search(log.plain[frames[0]])):
        return None
    named = (_CLASS.search(log.original(at)) for at in (position, *range(max(0, frames[-1] - 2), frames[-1])))
    return next((match[match.lastindex or 0] for match in named if match), None)


def _message_at(log: Log, position: int) -> str:
    """The error's line with its continuation, and the line above if that gives its type or passes it on."""
    first = position - 1 if position and _INTRODUCTION.search(log.plain[position - 1]) else position
    last = position + 1 if log.plain[position].endswith(":") else position
    return " ".join(log.plain[first : last + 1])


def _owner_of_message(line: str) -> tuple[str | None, OwnerKind | None]:
    for pattern in _PACKAGE_IN_MESSAGE:
        if (named := pattern.search(line)) and named[1] not in sys.stdlib_module_names:
            return ("ComfyUI", OwnerKind.COMFYUI) if named[1] in _OF_COMFYUI else (named[1], OwnerKind.PACKAGE)
    package = next((name for name, words in _WORDS_OF_PACKAGES.items() if words.search(line)), None)
    return package, OwnerKind.PACKAGE if package else None


def _ours(owner: tuple[str, OwnerKind]) -> bool:
    return owner[1] is OwnerKind.SAGEUP


def _owner(log: Log, position: int) -> tuple[str, OwnerKind] | None:
    for pattern, kind in ((_PACKAGE, OwnerKind.PACKAGE), (_NODE, OwnerKind.NODE)):
        if match := pattern.search(log.original(position)):
            return ("SageUp", OwnerKind.SAGEUP) if match[1] in _OURS else (match[1].strip(), kind)
    return ("ComfyUI", OwnerKind.COMFYUI) if _COMFYUI.search(log.plain[position]) else None
