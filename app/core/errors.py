"""The errors that reach a user."""

from app.core.i18n import _


class SageUpError(Exception):
    """Says what happened, what state the user's files are in, and what to do next."""

    def __init__(self, what: str, advice: str = "", *, state: str | None = None) -> None:
        super().__init__(what)
        self.what = what
        self.advice = advice
        self.state = _("Nothing was changed or lost.") if state is None else state

    def __str__(self) -> str:
        return " ".join(sentence for sentence in (self.what, self.state, self.advice) if sentence)


class Cancelled(SageUpError):
    def __init__(self) -> None:
        super().__init__(_("Cancelled."))
