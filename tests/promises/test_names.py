"""A program written against a release finds its modules, names and parameters in every later one."""

import ast
import importlib
import json
import sys
from pathlib import Path

import pytest

from app.moved_names import MOVED, Forwarder
from tests.support.public_names import describe_today, still_fits

HERE = Path(__file__).parent
RELEASED = [
    pytest.param(module, names, id=f"{file.parent.name}-{module}")
    for file in sorted(HERE.glob("*/names.json"))
    for module, names in json.loads(file.read_bytes()).items()
]


@pytest.mark.parametrize(("module", "names"), RELEASED)
def test_released_names_are_still_there(module, names):
    """If this fails after a move or a renaming, add a row to app/moved_names.py."""
    if module.startswith("app.ui"):
        pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)
    importlib.import_module(module)
    broken = []
    for name, released in names.items():
        try:
            today = describe_today(module, name)
        except (ImportError, AttributeError) as error:
            broken.append(f"{name} is gone: {error}")
        else:
            if not still_fits(released, today):
                broken.append(f"{name} was {released} and is {today}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("released", "today", "fits"),
    [
        ("(a, b=)", "(a, b=, c=, *, d=)", True),
        ("(a, *, b)", "(a=, b=)", True),
        ("(a, /)", "(renamed)", True),
        ("(a, b)", "(b, a)", False),
        ("(a, b)", "(a, renamed)", False),
        ("(a, b=)", "(a, b)", False),
        ("(a, b=)", "(a, *, b=)", False),
        ("(a)", "(a, *, needed)", False),
        ("(a, *, b=)", "(a)", False),
        ("(*parts)", "(part=)", False),
        ("(a)", "value", False),
        ("= torch", "= pytorch", False),
    ],
)
def test_what_counts_as_a_break(released, today, fits):
    assert still_fits(released, today) is fits


def test_the_table_forwards_modules_and_names(tmp_path, monkeypatch):
    (tmp_path / "forwarded_new.py").write_text("same, renamed = 1, 2")
    (tmp_path / "forwarded_kept.py").write_text("own = 3")
    table = {
        "forwarded_gone": "forwarded_new",
        "forwarded_gone:old": "forwarded_new:renamed",
        "forwarded_kept:left": "forwarded_new:same",
    }
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [Forwarder(table), *sys.meta_path])

    from forwarded_gone import old, same
    from forwarded_kept import left, own

    assert (same, old, own, left) == (1, 2, 3, 1)
    with pytest.raises(ImportError):
        from forwarded_kept import renamed  # noqa: F401


def test_our_own_code_uses_the_new_places():
    uses = []
    for folder in ("app", "benchmarks", "tools"):
        for path in (HERE.parents[1] / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ImportFrom):
                    places = [f"{node.module}{joint}{alias.name}" for alias in node.names for joint in ":."]
                    uses += [f"{path.name}: {place}" for place in (node.module, *places) if place in MOVED]
    assert not uses
