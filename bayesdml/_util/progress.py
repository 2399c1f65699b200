"""Progress: a bar where it can be redrawn, and a few plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Often enough to show that a job is alive; a day's study then writes under 1,500 lines.
_LOG_SECONDS = 60


@contextmanager
def stage(name: str, total: int | None, show: bool) -> Iterator[Callable[[], object]]:
    """Show the progress of one stage; yields the function that advances it."""
    if not show or sys.stderr is None:
        yield lambda: None
    elif _can_redraw():
        from tqdm import tqdm

        with tqdm(total=total, desc=name, leave=False) as bar:
            yield bar.update
    else:
        yield _logger(name, total)


def _can_redraw() -> bool:
    # A notebook's stream is no terminal, and is known by its class.
    owners = {cls.__module__.partition(".")[0] for cls in type(sys.stderr).__mro__}
    is_terminal = getattr(sys.stderr, "isatty", lambda: False)
    return bool(owners & {"ipykernel", "marimo"}) or is_terminal()


def _logger(name: str, total: int | None) -> Callable[[], None]:
    done, written = 0, time.monotonic()
    print(name, file=sys.stderr, flush=True)

    def advance() -> None:
        nonlocal done, written
        done += 1
        if time.monotonic() - written >= _LOG_SECONDS:
            written = time.monotonic()
            whole = "" if total is None else f" of {total:,}"
            print(f"{name}: {done:,}{whole}", file=sys.stderr, flush=True)

    return advance
