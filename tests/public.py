"""What users can reach without a name of its own: the installed command, and a refusal."""

from contextlib import contextmanager
from importlib.metadata import entry_points

import pytest

from streampca import StreamPCAError

main = entry_points(group="console_scripts")["streampca"].load()


@contextmanager
def refused(match=None):
    """Expects the error for a call or data that is at fault, which is also a ValueError."""
    with pytest.raises(StreamPCAError, match=match) as caught:
        yield caught
    assert isinstance(caught.value, ValueError)
