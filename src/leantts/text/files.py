"""Text files as editors and spreadsheets save them."""

import json
import logging
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from leantts.errors import LeanTTSError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**30
_MAX_SETTINGS_BYTES = 2**20

# What Windows saves as "ANSI". Statistical detectors misread short files ("£5" as "μ5"),
# whereas the language of the text decides this.
_WINDOWS_CODE_PAGES = {
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251": "be bg kk ky mk ru sr uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp1258": "vi",
    "cp874": "th",
    "cp932": "ja",
    "cp936": "cmn",
    "cp949": "ko",
    "cp950": "yue",
}


def read_text(path: Path, language: str, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a Unicode or Windows file, composed (NFC), with "\\n" ending its lines."""
    try:
        if path.stat().st_size > max_bytes:
            raise LeanTTSError(
                f"{path} is larger than {max_bytes >> 20:,} MiB. Check that it is the right file, "
                "or give it in parts."
            )
        content = path.read_bytes()
    except OSError as error:
        raise LeanTTSError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    not_text = f"{path} is not plain text in a known encoding. Save it as UTF-8 text or CSV."
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        page = _code_page(language)
        text = "".join(_decode_line(line, page) for line in content.splitlines(keepends=True))
        if "\ufffd" in text or "\0" in text:
            raise LeanTTSError(not_text) from None
        logger.warning("%s is not UTF-8, and was read as Windows text (%s).", path, page)
    if "\0" in text:
        raise LeanTTSError(not_text)
    # Files that were joined keep their byte-order marks; DOS tools end a file with Ctrl-Z.
    text = re.sub("[\ufeff\x1a]", "", text)
    return unicodedata.normalize("NFC", re.sub(r"\r+\n|\r", "\n", text))


def read_settings_text(path: Path) -> str:
    """A config file without what pasting it from a page adds. Lines keep their numbers."""
    text = read_text(path, "en", _MAX_SETTINGS_BYTES)
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text).replace("\u00a0", " ")
    # Mixed with spaces, a tab's depth would be a guess, and the parser's refusal stands.
    if not re.search(r"(?m)^\t* +[^\s#-]", text):
        text = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
    return text


def _decode_line(line: bytes, page: str) -> str:
    """A UTF-8 file may have had lines added in a Windows editor."""
    # Two bytes of an East Asian page can pass for UTF-8 by chance.
    if page.startswith("cp125"):
        with suppress(UnicodeDecodeError):
            return line.decode()
    return line.decode(page, errors="replace")


def _code_page(language: str) -> str:
    family = language.split("-")[0]
    pages = (page for page, users in _WINDOWS_CODE_PAGES.items() if family in users.split())
    return next(pages, "cp1252")
