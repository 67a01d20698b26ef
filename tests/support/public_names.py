"""Lists the names and signatures that a checkout offers to other programs, and compares two such lists.

At a release: python tests/support/public_names.py CHECKOUT > tests/promises/VERSION/names.json

A function is described by its parameters as they are written: `a`, `b=` (has a default), `/`, `*`, `*args`, `**more`.
"""

import ast
import enum
import importlib
import inspect
import json
import sys
from pathlib import Path

Parameter = inspect.Parameter
# The node loads only inside ComfyUI, where its routes are what it offers. The others need Windows or Triton.
_NOT_IMPORTED = ("comfy_node", "app.core.windows_job", "sageup_kernels.probes.triton_kernel")


def describe(value):
    if isinstance(value, enum.Enum):
        return f"= {value.value}" if isinstance(value.value, str) else "value"
    if not (inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value))) or isinstance(value, enum.EnumMeta):
        return "value"
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return "value"
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else None)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=None", "=")


def describe_today(module, dotted_name):
    """Raises ImportError or AttributeError if the name is gone."""
    name, _, member = dotted_name.partition(".")
    value = getattr(importlib.import_module(module), name)
    if not member:
        return describe(value)
    if not hasattr(value, member) and member in getattr(value, "__dataclass_fields__", ()):
        return "value"
    return describe(getattr(value, member))


def still_fits(released, today):
    """Whether every use that the released description allowed is allowed by today's."""
    if released in (today, "value"):
        return True
    if not (released.startswith("(") and today.startswith("(")):
        return False
    old, new = _signature(released), _signature(today)
    old_order, new_order = _positional(old), _positional(new)
    new_places = {each.name: index for index, each in enumerate(new_order)}
    for index, each in enumerate(old_order):
        if each.kind is Parameter.POSITIONAL_OR_KEYWORD and new_places.get(each.name) != index:
            return False
    parameters = old.parameters.values()
    keywords = [each for each in parameters if each.kind is Parameter.KEYWORD_ONLY]
    kinds = {each.kind for each in new.parameters.values()}
    if any(
        each.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD) and each.kind not in kinds for each in parameters
    ):
        return False
    try:
        new.bind(*old_order, **{each.name: None for each in keywords})
        new.bind(*filter(_is_required, old_order), **{each.name: None for each in filter(_is_required, keywords)})
    except TypeError:
        return False
    return True


def _signature(description):
    return inspect.signature(eval(f"lambda {description[1:-1].replace('=', '=None')}: None"))


def _positional(signature):
    return [each for each in signature.parameters.values() if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]


def _is_required(parameter):
    return parameter.default is Parameter.empty


def _defined_names(body):
    """The public names that these statements define, with the members of classes as `Class.member`."""
    for statement in body:
        match statement:
            case ast.FunctionDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.ClassDef(name=name):
                yield name
                yield from (f"{name}.{member}" for member in _defined_names(statement.body) if "." not in member)
            case ast.Assign(targets=[ast.Name(id="__all__")]):
                yield from ast.literal_eval(statement.value)
            case ast.Assign(targets=targets):
                yield from (node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))


def public_names(checkout):
    bundle = checkout / "app" / "kernels_bundle"
    sys.path[:0] = [str(checkout), str(bundle)]
    modules = {}
    for path in sorted((checkout / "app").rglob("*.py")):
        top = bundle if path.is_relative_to(bundle) and path.parent != bundle else checkout
        module = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
        if module.startswith(_NOT_IMPORTED) or "._" in module:
            continue
        names = _defined_names(ast.parse(path.read_bytes()).body)
        public = [name for name in names if not name.startswith("_") and "._" not in name]
        modules[module] = {name: describe_today(module, name) for name in public}
    return modules


if __name__ == "__main__":
    print(json.dumps(public_names(Path(sys.argv[1]).resolve()), indent=1))
