import pytest

from app.core.i18n import set_language
from app.core.logs import log_file
from tests.support.scenes import Pc
from tests.support.window import User


@pytest.fixture
def pc(tmp_path, monkeypatch):
    (tmp_path / "pc").mkdir()
    return Pc(tmp_path / "pc", monkeypatch)


@pytest.fixture
def open_app(qtbot):
    """Opens the window. The test fails if a job met an error that nobody foresaw, unless it asks for one."""
    users = []

    def start(**options):
        users.append(User(**options))
        return users[-1]

    start.expects_a_bug = False
    yield start
    for user in users:
        user.leave()
    set_language("en")
    assert start.expects_a_bug or "Unexpected error" not in log_file().read_text("utf-8")
