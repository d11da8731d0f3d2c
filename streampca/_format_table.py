"""The table of all formats and conventions.

Each row names the code that handles it, and that code is imported only when a file needs it. No
other module of the core imports anything from `streampca._formats`.
"""

from pkgutil import resolve_name
from typing import Any


def load(name: str) -> Any:
    """Import and return what a row names as "module:attribute" within the package."""
    return resolve_name(f"streampca.{name}")
