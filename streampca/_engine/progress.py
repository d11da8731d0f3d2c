"""Shows progress on stderr: a bar in a terminal, or a line each minute in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from threading import Lock
from time import monotonic

from .._log import say
from .._text import size_text

_LOG_EVERY = 60.0  # seconds


@contextmanager
def show_progress(title: str, rows: int, row_bytes: float) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with the rows it has finished."""
    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        log = _Log(title, rows, row_bytes)
        try:
            yield log.advance
        finally:
            log.report()  # after a stop, this says how far the pass came
        return
    columns = (
        rich.TextColumn("{task.description}"),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TransferSpeedColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with rich.Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=int(rows * row_bytes))
        yield lambda done: bar.advance(task, done * row_bytes)


def say_resumed(folder: Path, number: int, title: str, done: int, rows: int) -> None:
    """Tell the user that a pass resumes from a checkpoint.

    This is printed even if progress is off, since the result then rests on an earlier run.
    """
    how_far = "finished" if done >= rows else f"{100 * done // rows}% done"
    say(f"Resuming from {folder}: pass {number} ({title}) was {how_far}.")


class _Log:
    def __init__(self, title: str, rows: int, row_bytes: float) -> None:
        self._title, self._rows, self._row_bytes = title, rows, row_bytes
        self._done, self._lock = 0, Lock()
        self._began = self._reported = monotonic()

    def advance(self, rows: int) -> None:
        with self._lock:
            self._done += rows
            if monotonic() - self._reported > _LOG_EVERY:
                self.report()

    def report(self) -> None:
        self._reported = monotonic()
        rate = max(self._done, 1) / max(self._reported - self._began, 1e-6)
        left = timedelta(seconds=round(max(self._rows - self._done, 0) / rate))
        say(
            f"{self._title}: {self._done / max(self._rows, 1):.0%}, "
            f"{size_text(rate * self._row_bytes)}/s, {left} left"
        )
