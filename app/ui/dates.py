"""Dates in the language of the window."""

from datetime import datetime

from PySide6.QtCore import QDateTime, QLocale

from app.core.i18n import current_language


def format_moment(moment: datetime) -> str:
    locale, local = QLocale(current_language()), QDateTime.fromSecsSinceEpoch(int(moment.timestamp()))
    day = locale.toString(local.date(), QLocale.FormatType.LongFormat)
    return f"{day}, {locale.toString(local.time(), QLocale.FormatType.ShortFormat)}"
