"""What must not be passed on: the secrets in a URL, and the folders in which data lies."""

import re
from collections.abc import Iterable
from traceback import format_exception

_WORD_END = r"""(?=['")\],.:]*(?:\s|$))"""


def _secrets(letter: str, end: str) -> tuple[re.Pattern[str], ...]:
    """Return patterns for the secrets in a URL that is made of `letter` and stops at `end`."""
    return (
        # A login. Its password may hold "/", "?" or "@", but digits after the colon are a port.
        re.compile(rf"(://)(?:[^/\s:?]*:(?!\d+[/?])(?:(?!@){letter})*@)?(?:[^/\s?]*@)?"),
        # The query and fragment of a web address.
        re.compile(rf"(?i)(https?://(?:(?![?#]){letter})*)[?#]{letter}*?{end}"),
        # Any other query. Outside the web, a "?" that no "=" or "&" follows belongs to a glob.
        re.compile(rf"(\S)\?[^\s/=&]*[=&]{letter}*?{end}"),
    )


_IN_TEXT, _IN_URL = _secrets(r"\S", _WORD_END), _secrets(r"[\s\S]", r"\Z")


def redacted(text: object) -> str:
    """Return a message without the logins and queries of the URLs in it."""
    return _without(_IN_TEXT, str(text))


def shown(place: object) -> str:
    """Return a path as it is, or a URL without its login and query."""
    text = str(place)
    return _without(_IN_URL, text) if "://" in text else text


def _without(patterns: Iterable[re.Pattern[str]], text: str) -> str:
    for pattern in patterns:
        text = pattern.sub(r"\1", text)
    return text


def safe_cause(error: BaseException) -> BaseException | None:
    """Return an error to be chained to another, or None if its traceback would show a secret."""
    text = "".join(format_exception(error, limit=0))
    return error if redacted(text) == text else None


def without_folders(text: str, places: Iterable[tuple[str, str]]) -> str:
    """Return text for a stored file, in which each path to one of these places is its last name."""
    folders = {re.escape(name) for path, _ in places for name in path.split("/")[:-1]}
    if not folders:
        return text
    folder = "|".join([*folders, r"\.\.?", r"~[^/\s]*"])
    return re.sub(rf'(?<![^\s"(])(?:(?:{folder})/)+(?=[^\s:/])', "", text)
