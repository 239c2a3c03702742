"""Progress of long stages. Silent unless a caller, such as the command line, installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Open a bar. Call the function that it yields with each amount of work done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda _: None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the tasks opened inside this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
