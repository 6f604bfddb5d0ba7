"""A user's file as text, in whichever encoding an editor or a spreadsheet saved it."""

import codecs
import re
from pathlib import Path

from interp.dataset import limits
from interp.errors import InterpError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")
# Any bytes can pass for Windows-1252. These betray UTF-8, another script's code page, or the
# accents of Mac Roman and DOS, which fall on Windows' punctuation.
_NOT_WESTERN = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|\xe2\x80|[\x80-\xff]{4}|[\xc0-\xff]{3}|[\x81\x8d\x8f\x90\x9d]"
    rb"|[a-z][\x82-\x84\x86-\x8c\x8e\x9f]|[\x82\x83\x86-\x89][A-Za-z]"
    rb"|[a-z][\xa1-\xa9\xb1\xb3\xb9\xbf][a-z]"
)


def read_text(path: Path) -> str:
    """The file's text, with every line ending as `\\n`."""
    try:
        with path.open("rb") as file:
            raw = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InterpError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > limits.FILE_BYTES:
        raise InterpError(f"{path} is over the limit of {limits.FILE_BYTES // 2**20} MB.")
    if raw.startswith(_NOT_TEXT):
        raise InterpError(f"{path} is a workbook or an archive. Save it as UTF-8 text, like CSV.")
    text = _decode(raw, path).lstrip("\ufeff")
    # Python's csv module writes \r\r\n on Windows, to a file opened without newline="".
    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise at_line(path, line, "a NUL character. Save it as UTF-8 text.")
    if not text.strip():
        raise InterpError(f"{path} is empty.")
    return text


def at_line(path: Path, line: int, cause: object) -> InterpError:
    """The error for a mistake on one line of a file."""
    return InterpError(f"{path}, line {line}: {cause}")


def _decode(raw: bytes, path: Path) -> str:
    encoding = _evident_encoding(raw)
    try:
        return raw.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        position, cause = error.start, f"not valid {error.encoding.upper()}"
    if encoding is None:
        not_western = _NOT_WESTERN.search(raw)
        if not_western is None:
            return raw.decode("cp1252")
        position = max(position, not_western.start())
        cause = "neither UTF-8 nor clearly Windows-1252"
    line = raw.count(b"\n", 0, position) + 1
    raise at_line(path, line, f"the text is {cause}. Save it as UTF-8.")


def _evident_encoding(raw: bytes) -> str | None:
    """The encoding that a byte-order mark names, or UTF-16 by its many zero bytes."""
    for mark, encoding in _MARKS.items():
        if raw.startswith(mark):
            return encoding
    start = raw[:200]
    zeros = start.count(0)
    if zeros <= len(start) // 4:
        return None
    zeros_at_odd_places = start[1::2].count(0)
    return "utf-16-le" if 2 * zeros_at_odd_places > zeros else "utf-16-be"
