"""Finds custom nodes that use names which the installed sageattention lacks. Nothing is imported or run."""

import ast
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from app.core.events import Monitor
from app.core.machine import Layout
from app.detect.files import is_file, names_in, read_bytes

_PACKAGE = "sageattention"
_SKIPPED = frozenset({"__pycache__", "node_modules", "site-packages", "tests", "test", "examples", "bench", "venv"})
_DEEPEST_ALIAS = 20
_LARGEST_BINARY = 2**28


@dataclass(frozen=True)
class Lacking:
    node: str
    file: str
    line: int
    name: str


def lacking_names(layout: Layout, monitor: Monitor) -> Iterator[Lacking]:
    """At most one for each node."""
    if not is_file(layout.site_packages / _PACKAGE / "__init__.py"):
        return
    package = _Package(layout.site_packages)
    for node in names_in(layout.custom_nodes):
        if node.startswith(".") or node.endswith(".disabled"):
            continue
        for path in _sources(layout.custom_nodes / node):
            monitor.check_cancelled()
            tree = _parse(path) if _PACKAGE.encode() in read_bytes(path) else None
            uses = _uses(tree) if tree else ()
            if use := next(((line, names) for line, names in uses if not any(map(package.has, names))), None):
                yield Lacking(node, path.name, use[0], min(use[1]))
                break


def _sources(node: Path) -> Iterator[Path]:
    if node.suffix == ".py":
        yield node
    for folder, folders, files in os.walk(node):
        folders[:] = sorted(name for name in folders if name not in _SKIPPED and not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".py"))


def _parse(path: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(read_bytes(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _uses(tree: ast.Module) -> Iterator[tuple[int, set[str]]]:
    """Each use that is sure to raise unless one of its dotted names exists. A guarded use is the node's business."""
    nodes = list(ast.walk(tree))
    tries = (node for node in nodes if isinstance(node, ast.Try) and node.handlers)
    guarded = {inner for node in tries for statement in node.body for inner in ast.walk(statement)}
    asked_about = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    meanings: dict[str, set[str]] = {}
    for node in nodes:
        for local, target in _imports(node, ""):
            meanings.setdefault(local, set()).add(target)
            if target.startswith(f"{_PACKAGE}.") and node not in guarded:
                yield getattr(node, "lineno", 0), {target}
    for node in nodes:
        if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Constant):
            for name in (target.id for target in node.targets if isinstance(target, ast.Name)):
                meanings.pop(name, None)  # it may now be anything
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node not in guarded:
            first, _dot, rest = _dotted(node).partition(".")
            if first in meanings and node.attr not in asked_about and not node.attr.startswith("__"):
                yield node.lineno, {f"{target}.{rest}" for target in meanings[first]}


def _dotted(node: ast.expr) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(names)]) if isinstance(node, ast.Name) else ""


def _imports(node: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Each local name with the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)
    elif isinstance(node, ast.ImportFrom):
        base = [package.rsplit(".", node.level - 1)[0] or "?"] if node.level else []
        module = ".".join(filter(None, [*base, node.module]))
        yield from ((alias.asname or alias.name, f"{module}.{alias.name}") for alias in node.names)


class _Package:
    def __init__(self, site: Path) -> None:
        self._site = site
        self._bindings: dict[Path, dict[str, str | None] | None] = {}

    def has(self, dotted: str, depth: int = 0) -> bool:
        """True where it cannot be told."""
        module, *names = dotted.split(".")
        if module != _PACKAGE or depth > _DEEPEST_ALIAS or "*" in names:
            return True
        while names and self._file_of(f"{module}.{names[0]}"):
            module += f".{names.pop(0)}"
        path = self._file_of(module)
        if not names or path is None:
            return True
        if path.suffix != ".py":
            return _binary_offers(path, names[0])
        bindings = self._bindings_of(path, module if path.stem == "__init__" else module.rpartition(".")[0])
        if bindings is None or "*" in bindings or "__getattr__" in bindings:
            return True
        if names[0] not in bindings:
            return False
        target = bindings[names[0]]
        return target is None or self.has(".".join([target, *names[1:]]), depth + 1)

    def _file_of(self, module: str) -> Path | None:
        path = self._site.joinpath(*module.split("."))
        for name in names_in(path.parent):
            if name.partition(".")[0] == path.name and name.endswith((".pyd", ".so", ".py")):
                return path.parent / name
        return path / "__init__.py" if names_in(path) else None

    def _bindings_of(self, path: Path, package: str) -> dict[str, str | None] | None:
        """Every name that the file binds, with what it imports it from."""
        if path not in self._bindings:
            tree = _parse(path) if is_file(path) else None
            self._bindings[path] = dict(_bound(tree, package)) if tree else None
        return self._bindings[path]


def _bound(tree: ast.Module, package: str) -> Iterator[tuple[str, str | None]]:
    for node in ast.walk(tree):
        yield from _imports(node, package)
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, None
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, None


def _binary_offers(path: Path, name: str) -> bool:
    """A build for the stable ABI registers its functions with torch, so they are not names of the module."""
    content = read_bytes(path, _LARGEST_BINARY)
    registered = f"{name}(Tensor".encode() in content and b"pybind11" not in content
    return not content or (name.encode() + b"\0" in content and not registered)
