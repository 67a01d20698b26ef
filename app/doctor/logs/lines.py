"""From a log's bytes, in whatever encoding and of whatever size, to blocks of lines."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from app.core.errors import SageUpError
from app.core.i18n import _

Line = tuple[int, str]
"""Its number, from 1, and its text."""

LONGEST_LINE = 4000
_BLOCK_BYTES = 2**19
_SAMPLE_BYTES = 2**16
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_OTHER_FORMATS = re.compile(
    rb"\x89PNG|PK\x03\x04|7z\xbc\xaf|\x1f\x8b|%PDF|\xff\xd8\xff|\x7fELF|GGUF|(?s:.{5})\0\0\0\{\""
)
_CONTROLS = re.compile("[\x01-\x06\x0e-\x19\x1c-\x1f]")
_COLOURS = re.compile(
    r"(?:\x1b|\\x1b|\\u001b|[←␛�])\[[0-9;?]{0,20}[A-Za-z]|\[[0-9;]{1,12}m(?![\]\w]\])|\x1b\][^\x07\n]{0,300}\x07"
)
_NARROW_TEXT = re.compile(rb"[ -~]{24}")
# Windows' own messages give a code page away; the phrases that decide are ASCII in all of them.
_CODE_PAGES = (
    (("cp866", "cp1251"), "найден|удается|Отказано|файл|Файл|модул|библиотек|ошибк|Ошибк"),
    (("gbk", "cp950"), "找不到|指定的|拒绝访问|存取被拒|页面文件|初始化|文件名"),
    (("cp932",), "ません|ました|ファイル"),
    (("cp949",), "니다"),
    (("cp850", "cp1252"), "ódulo|ción|écifi|ção|für|ä(?:ng|ss)|ß|refusé|è st"),
)


def read_lines(stream: BinaryIO) -> Iterator[list[Line]]:
    """Refuses what is not text. A very long line comes as several with one number."""
    number = 1
    for text in _texts(stream):
        text = _COLOURS.sub("", text.replace("\0", "").replace("\ufeff", ""))
        *whole, rest = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        lines = list(enumerate([*whole, rest] if rest else whole, number))
        number += len(whole)
        if any(len(line) > LONGEST_LINE for _number, line in lines):
            lines = [(n, line[at : at + LONGEST_LINE]) for n, line in lines for at in range(0, len(line), LONGEST_LINE)]
        yield lines


def _texts(stream: BinaryIO) -> Iterator[str]:
    head = stream.read(_SAMPLE_BYTES)
    wide = _wide_encoding(head)
    sample = head.decode(wide or "latin-1", "replace").replace("\0", "")
    if head and (_OTHER_FORMATS.match(head) or not sample or len(_CONTROLS.findall(sample)) > 2 + len(sample) / 50):
        raise SageUpError(
            _("This is not a log: it does not hold text."),
            _("Choose a .log or .txt file, or copy the text from ComfyUI's black window and paste it."),
        )
    blocks = chain([head], iter(lambda: stream.read(_BLOCK_BYTES), b""))
    pending = b""
    for block in _as_utf8(blocks, wide) if wide else blocks:
        pending += block
        end = (pending.rfind(b"\n") + 1) or (len(pending) if len(pending) > _BLOCK_BYTES else 0)
        yield _decode(pending[:end])
        pending = pending[end:]
    yield _decode(pending)


def _wide_encoding(head: bytes) -> str | None:
    if marked := next((name for mark, name in _BOMS if head.startswith(mark)), None):
        return marked
    start = head[:200]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 2 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _as_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for block in blocks:
        if narrow := _NARROW_TEXT.search(block):  # cmd has appended to a file that PowerShell began
            yield decoder.decode(block[: narrow.start()]).encode() + b"\n" + block[narrow.start() :]
            yield from blocks
        else:
            yield decoder.decode(block).encode()


def _decode(data: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        return data.decode()
    # Python and the tools that it starts may each write their own encoding into one log.
    return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        return line.decode()
    for encodings, words in _CODE_PAGES:
        for encoding in encodings:
            if re.search(words, text := line.decode(encoding, "replace")):
                return text
    return line.decode("cp1252", "replace")
