import pytest


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    """One for all workers of a run, so that each variant is compiled once."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if base.name.startswith("popen-") else base) / "kernel-cache"


@pytest.fixture
def gpu(kernel_cache, monkeypatch):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setenv("SAGEUP_CACHE_DIR", str(kernel_cache))
    torch.manual_seed(0)
    return torch.cuda.current_device()
