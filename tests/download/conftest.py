import os

import keyring
import pytest
from keyring.backend import KeyringBackend

from app.download import remote, sources


class MemoryKeyring(KeyringBackend):
    priority = 0

    def __init__(self):
        self.secrets = {}

    def get_password(self, service, username):
        return self.secrets.get(username)

    def set_password(self, service, username, password):
        self.secrets[username] = password


@pytest.fixture(autouse=True)
def nothing_but_loopback(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setattr(sources, "MIRRORS", {})
    monkeypatch.setattr(remote, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(keyring.core, "_keyring_backend", MemoryKeyring())
