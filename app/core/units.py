"""Sizes and durations as people read them."""

from app.core.i18n import _


def format_bytes(count: float) -> str:
    if count < 999_500:
        return _("{number} kB").format(number=round(count / 1e3) or int(count > 0))
    if count < 999_500_000:
        return _("{number} MB").format(number=f"{count / 1e6:.{1 if count < 9_950_000 else 0}f}")
    return _("{number} GB").format(number=f"{count / 1e9:.1f}")


def format_duration(seconds: float) -> str:
    if seconds < 59.5:
        return _("{number} s").format(number=max(1, round(seconds)))
    if seconds < 90 * 60:
        return _("{number} min").format(number=round(seconds / 60))
    return _("{number} h").format(number=f"{seconds / 3600:.1f}")


def format_measured_time(seconds: float) -> str:
    """A time that was measured, and so is given more closely than `format_duration` gives an estimate."""
    if seconds < 59.5:
        return _("{number} s").format(number=f"{seconds:.{0 if seconds >= 20 else 1 if seconds >= 1 else 2}f}")
    minutes, rest = divmod(round(seconds), 60)
    return " ".join([_("{number} min").format(number=minutes), *([_("{number} s").format(number=rest)] * bool(rest))])


def format_milliseconds(milliseconds: float) -> str:
    decimals = 0 if milliseconds >= 100 else 1 if milliseconds >= 10 else 2 if milliseconds >= 0.1 else 3
    return _("{number} ms").format(number=f"{milliseconds:.{decimals}f}")
