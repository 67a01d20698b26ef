import pytest

from tests.support.scenes import Pc


@pytest.fixture
def pc(tmp_path, monkeypatch):
    """With a user profile of its own."""
    for name in ("CC", "CUDA_PATH", "CUDA_HOME", "TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("USERPROFILE", "TEMP", "SYSTEMROOT"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return Pc(tmp_path, monkeypatch)
