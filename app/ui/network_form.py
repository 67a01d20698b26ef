"""Proxy, mirrors and tokens. What is typed survives a redraw, and a refusal."""

from functools import partial

from PySide6.QtWidgets import QWidget

from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.download.secrets import Secret, save_secret
from app.download.settings import NO_PROXY, SYSTEM_PROXY, NetworkSettings, load_settings, save_settings
from app.ui.kit.controls import Button, Choice, field
from app.ui.kit.layouts import flow
from app.ui.kit.panels import banner, item, listing, section
from app.ui.page import Page

_MANUAL = "manual"


class NetworkForm:
    def __init__(self, page: Page) -> None:
        self._page, self._problem = page, ""
        try:
            saved = load_settings()
        except SageUpError as error:
            saved, self._problem = NetworkSettings(), str(error)
        manual = saved.proxy not in (SYSTEM_PROXY, NO_PROXY)
        self._draft = {
            "mode": _MANUAL if manual else saved.proxy,
            "address": saved.proxy if manual else "",
            "user": saved.proxy_user,
            "index": saved.index_url,
            "mirrors": saved.mirrors,
        }

    def build(self) -> QWidget:
        proxies = {SYSTEM_PROXY: _("Same as the system"), NO_PROXY: _("No proxy"), _MANUAL: _("Set by hand")}
        mirrors = {"auto": _("When needed"), "first": _("Try them first"), "off": _("Never")}
        optional = _("Optional. It raises the limit on downloads from that site.")
        by_hand = (
            [
                self._field("address", _("Proxy address"), hint="http://127.0.0.1:7890"),
                self._field("user", _("Proxy user name")),
                self._field(Secret.PROXY.name, _("Proxy password"), secret=True),
            ]
            if self._draft["mode"] == _MANUAL
            else []
        )
        return section(
            _("Internet"),
            banner("error", self._problem) if self._problem else None,
            listing(
                self._choice("mode", _("Proxy"), "", proxies),
                *by_hand,
                self._choice("mirrors", _("Mirrors in China"), _("Used when a download fails or is slow."), mirrors),
                self._field("index", _("Your own package mirror"), _("Optional."), hint="https://"),
                self._field(Secret.GITHUB.name, _("GitHub token"), optional, secret=True),
                self._field(Secret.HUGGING_FACE.name, _("Hugging Face token"), optional, secret=True),
            ),
            flow(Button(_("Save"), self._save), Button(_("Forget saved passwords and tokens"), self._forget)),
        )

    def _choice(self, key: str, title: str, detail: str, options: dict[str, str]) -> QWidget:
        def choose(value: str) -> None:
            self._draft[key] = value
            self._page.redraw()

        return item("globe", title, detail, Choice(title, options, self._draft[key], choose))

    def _field(self, key: str, title: str, detail: str = "", *, hint: str = "", secret: bool = False) -> QWidget:
        edit = field(title, self._draft.get(key, ""), hint=_("Unchanged") if secret else hint, secret=secret)
        edit.textChanged.connect(partial(self._draft.__setitem__, key))
        edit.returnPressed.connect(self._save)
        return item("key" if secret else "link", title, detail, edit)

    def _save(self) -> None:
        draft = self._draft

        def work(monitor: Monitor) -> None:
            proxy = draft["address"].strip() if draft["mode"] == _MANUAL else draft["mode"]
            if not proxy:
                raise SageUpError(_("The proxy's address is missing."), _("Enter it, or choose another kind of proxy."))
            settings = NetworkSettings(proxy, draft["user"].strip(), draft["index"].strip(), draft["mirrors"])
            for secret in Secret:
                if draft.get(secret.name):
                    save_secret(secret, draft[secret.name])
                    del draft[secret.name]
            save_settings(settings)
            self._problem = ""

        self._page.run(_("Saving"), work, lambda _nothing: self._page.tell("ok", _("Saved.")), retry=False)

    def _forget(self) -> None:
        def work(monitor: Monitor) -> None:
            for secret in Secret:
                save_secret(secret, "")

        self._page.run(
            _("Saving"), work, lambda _nothing: self._page.tell("ok", _("No password or token is saved now."))
        )
