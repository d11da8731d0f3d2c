"""Holds all that depends on the operating system. No other module asks which system it runs on.

`posix.py` serves Linux and macOS, and says what each function promises. `windows.py` has the same
functions, and says how Windows differs. `locks.py` and `limits.py` serve every system.
"""

import sys

if sys.platform == "win32":
    from .windows import *  # noqa: F403
else:
    from .posix import *  # noqa: F403
