"""Dates, and Qt's own texts, in the language of the window."""

from datetime import datetime

from PySide6.QtCore import QCoreApplication, QDateTime, QLibraryInfo, QLocale, QTranslator

from app.core.i18n import current_language


def translate_qt(application: QCoreApplication) -> None:
    """Loads Qt's own translations, for the menus of text fields and the names that screen readers use."""
    for old in application.findChildren(QTranslator):
        application.removeTranslator(old)
        old.deleteLater()
    if current_language() != "en":
        translator = QTranslator(application)
        translator.load(f"qtbase_{current_language()}", QLibraryInfo.path(QLibraryInfo.LibraryPath.TranslationsPath))
        application.installTranslator(translator)


def format_moment(moment: datetime) -> str:
    locale, local = QLocale(current_language()), QDateTime.fromSecsSinceEpoch(int(moment.timestamp()))
    day = locale.toString(local.date(), QLocale.FormatType.LongFormat)
    return f"{day}, {locale.toString(local.time(), QLocale.FormatType.ShortFormat)}"
