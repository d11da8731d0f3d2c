"""Keeps the secrets in URLs out of messages, and the data's folders out of stored files.

Labels are data and are stored as they are, so images keep their paths within the folder that was
given. A URL that holds a secret is still sent to a cluster's workers, which need it to read.
"""

import re
from collections.abc import Iterable
from traceback import format_exception

# A password may hold "/", "?" or "@", but digits after the colon are a port.
_LOGIN = re.compile(r"\A(?:[^/\s:?]*:(?!\d+[/?])[^@]*@)?(?:[^/\s?]*@)?")
_WEB_QUERY = re.compile(r"[?#]")
_OTHER_QUERY = re.compile(r"\?[^\s/=&?]*[=&]")  # any other "?" belongs to a glob


def shown(place: object) -> str:
    """Return a path as it is, or a URL without its login and query."""
    text, *parts = str(place).split("://")
    for part in parts:  # fsspec chains several URLs, as in zip://a.npy::https://host/a.zip
        is_web = text[-5:].lower().endswith(("http", "https"))
        address, *query = (_WEB_QUERY if is_web else _OTHER_QUERY).split(_LOGIN.sub("", part), 1)
        text += f"://{address}"
        if query:
            break
    return text


def redacted(text: object) -> str:
    """Return a message without the logins and queries of the URLs in it."""
    # Each word is taken without the punctuation that closes it.
    return re.sub(r"""\S*[^\s'")\],.:]|\S+""", lambda word: shown(word[0]), str(text))


def safe_cause(error: BaseException) -> BaseException | None:
    """Return an error to be chained to another, or None if its traceback would show a secret."""
    text = "".join(format_exception(error, limit=0))
    return error if redacted(text) == text else None


def without_folders(text: str, places: Iterable[tuple[str, str]]) -> str:
    """Return text with the folders removed from each path that leads to one of these places."""
    folders = {re.escape(name) for path, _ in places for name in path.split("/")[:-1]}
    if not folders:
        return text
    folder = "|".join([*folders, r"\.\.?", r"~[^/\s]*"])
    return re.sub(rf'(?<![^\s"(])(?:(?:{folder})/)+(?=[^\s:/])', "", text)
