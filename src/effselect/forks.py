"""Working in a forked process, such as a preloading web server's worker.

A fork copies a thread pool's state but not its threads, so work that is handed to the pool waits for ever.
OpenMP's pool can be ended before the fork, and starts again when it is needed. Polars' pools cannot. A child whose
parent had started them sends its Polars work to a subprocess, which it starts on first use.
"""

import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from effselect.errors import EffselectError
from effselect.system import torch_function

T = TypeVar("T")

POLARS_THREADS = ("polars-", "async-executor")
_OMP_PAUSE_SOFT = 1


class _State:
    parent_has_polars_threads = False
    polars_hangs = False
    lock = threading.Lock()
    subprocess: "subprocess.Popen[bytes] | None" = None


def polars_hangs() -> bool:
    """Whether this process was forked from one whose Polars threads had started."""
    return _State.polars_hangs


def require_polars(action: str) -> None:
    if polars_hangs():
        raise EffselectError(
            f"{action} needs Polars, whose threads were lost when this process was forked. "
            "Do it before the fork, or start the process with multiprocessing's 'spawn' or 'forkserver'."
        )


def call_with_polars(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, in this process if Polars works here. Otherwise all of it must be picklable."""
    if not polars_hangs():
        return function(*arguments)
    request = _pickled((Path.cwd(), function, arguments))
    with _State.lock:
        if _State.subprocess is None or _State.subprocess.poll() is not None:
            code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; import {__name__}; {__name__}.serve()"
            _State.subprocess = subprocess.Popen(
                [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        process = _State.subprocess
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except BaseException as error:  # after an interrupt, the next call must not be given this one's reply
            process.kill()
            process.wait()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                require_polars(f"The subprocess ({sys.executable}) that reads for this one has ended. Reading")
            raise
    result, failure = pickle.loads(reply)
    if failure:
        raise failure
    return result


def serve() -> None:
    """The subprocess's side of `call_with_polars`. It ends when its caller does."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while request := pickle.load(sys.stdin.buffer):
            try:
                folder, function, arguments = pickle.loads(request)
                os.chdir(folder)
                reply = _pickled((function(*arguments), None))
            except Exception as error:
                reply = _pickled((None, error))
            pickle.dump(reply, replies)
            replies.flush()


class _Pickler(pickle.Pickler):
    """Sends Polars tables as Python lists, since their own pickling uses the thread pool."""

    def reducer_override(self, value: Any) -> Any:
        import polars as pl

        if isinstance(value, pl.LazyFrame):
            require_polars("A LazyFrame")
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, (value.get_columns(),)
        if isinstance(value, pl.Series):
            return pl.Series, (value.name, value.to_list(), value.dtype)
        return NotImplemented


def _pickled(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _has_polars_threads() -> bool:
    """Only Linux lists threads by name. Elsewhere, a Polars that is imported is taken to have been used."""
    if "polars" not in sys.modules or sys.platform != "linux":
        return "polars" in sys.modules
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has just ended
            if name.read_text().startswith(POLARS_THREADS):
                return True
    return False


def _before_fork() -> None:
    _State.parent_has_polars_threads = _has_polars_threads()
    if pause := torch_function("omp_pause_resource_all"):
        pause(_OMP_PAUSE_SOFT)


def _in_child() -> None:
    _State.polars_hangs |= _State.parent_has_polars_threads
    _State.lock, _State.subprocess = threading.Lock(), None


os.register_at_fork(before=_before_fork, after_in_child=_in_child)
