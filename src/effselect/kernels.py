"""The one way in which loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` without the interpreter lock. The machine code is kept on disk wherever Numba can write it."""

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(function)
        # Numba raises this where neither the install nor the home folder is writable. Each process then compiles anew.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return dispatcher

    return compiled
