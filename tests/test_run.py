"""run.py's own decisions. CI runs it whole, on a fresh machine."""

import sys

import pytest

import run


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Those that would have been run. Any that holds a word of `commands.failing` fails."""

    class Commands(list):
        failing = ()

    def succeeds(*command, quiet=False):
        seen.append(" ".join(map(str, command)))
        return not any(word in seen[-1] for word in seen.failing)

    seen = Commands()
    (tmp_path / "pyproject.toml").write_text("one")
    for name, value in {"ROOT": tmp_path, "VENV": tmp_path, "PYTHON": tmp_path / "pyproject.toml"}.items():
        monkeypatch.setattr(run, name, value)
    monkeypatch.setattr(run, "_succeeds", succeeds)
    return seen


def installs(commands, *, for_tests):
    commands.clear()
    run.prepare(for_tests=for_tests)
    return any("--editable" in command for command in commands)


def test_it_installs_again_only_when_more_is_needed(commands, tmp_path):
    assert [installs(commands, for_tests=each) for each in (False, False, True, True)] == [True, False, True, False]
    (tmp_path / "pyproject.toml").write_text("two")
    assert [installs(commands, for_tests=each) for each in (True, False)] == [True, False]


@pytest.mark.parametrize("failing", ["--editable", "torch"])
def test_a_failed_install_is_tried_again_next_time(commands, failing):
    commands.failing = [failing]
    with pytest.raises(SystemExit, match="install"):
        run.prepare(for_tests=True)
    commands.failing = []
    assert installs(commands, for_tests=True)


def test_without_qts_libraries_it_names_them_and_the_other_tests_still_run(commands, monkeypatch, capsys):
    commands.failing, handed = ["PySide6"], []
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(run, "_hand_over", lambda *arguments: handed.extend(arguments))
    monkeypatch.chdir(run.ROOT)
    with pytest.raises(SystemExit, match="apt install libegl1"):
        run.main([])
    run.main(["test"])
    assert "no:pytest-qt" in handed
    assert "tests/ui were left out" in capsys.readouterr().err
