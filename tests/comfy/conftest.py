import pytest


@pytest.fixture(autouse=True)
def profile(tmp_path, monkeypatch):
    """A user profile of its own, on a PC with no card."""
    for variable in ("APPDATA", "LOCALAPPDATA", "HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "profile"))
    for variable in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("app.detect.gpus._from_nvml", lambda: ([], None))
    return tmp_path / "profile"
