"""How to ask pip for a torch without CUDA, for the practice folder and the tests. Needs the standard library alone."""

import sys

VERSION = "2.13.0"
_PUBLISHERS_INDEX = "https://download.pytorch.org/whl/cpu"


def pip_attempts(platform: str = sys.platform) -> list[list[str]]:
    """Arguments for `pip install`, to be tried in turn."""
    if platform != "linux":
        return [[f"torch=={VERSION}"]]
    # For Linux the plain version is a CUDA build of several GB.
    exact = f"torch=={VERSION}+cpu"
    return [[exact], [exact, "--extra-index-url", _PUBLISHERS_INDEX]]
