"""Turns bytes of an unknown encoding into text: logs, launchers and other files that people save themselves."""

# What Windows and its editors write in the languages that ComfyUI's users speak. UTF-16 counts only with its byte
# order mark, as chardet takes English in the wrong order for Chinese.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp850", "cp866", "cp1250", "cp1251", "cp1252", "cp932", "cp949", "cp950", "gb18030"),
)


def encoding_of(content: bytes) -> str:
    """The name of the codec that these bytes were most likely written in."""
    import chardet  # slow to import, and many commands read no such file

    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return found["encoding"] or "utf-8"


def decode_text(content: bytes) -> str:
    return content.decode(encoding_of(content), "replace")
