import pytest

from tests.support.probes import ScriptedInstall


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    return ScriptedInstall(tmp_path, monkeypatch)
