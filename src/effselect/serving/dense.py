"""The dense part of a model, in onnxruntime."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from effselect.errors import require
from effselect.system import reading_threads

# Rows times the graph's bytes. That is about half a millisecond of work, and starting a thread takes a fifth of it.
_THREAD_WORK = 250_000_000
# More make the matrix products no quicker, and take memory that the process then keeps.
_RUN_ROWS = 128

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import; effselect never uses the network
try:
    import onnxruntime
except ModuleNotFoundError:  # the exports that need no ONNX import this module too
    onnxruntime = None


class DenseModel:
    """A large batch is shared among threads that end with the call, so that a fork finds none to lose."""

    def __init__(self, graph: bytes) -> None:
        self._session, self._thread_rows = session_of(graph), _THREAD_WORK // len(graph) + 1
        self._outputs = [output.name for output in self._session.get_outputs()]
        limit = os.environ.get("OMP_NUM_THREADS", "")
        self._threads = int(limit) if limit.isdecimal() else reading_threads()

    def of_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """They are `[rows, fields, columns]`."""
        return self._session.run(self._outputs, {"vectors": vectors})[0]

    def of_places(self, vectors: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
        """In parts. `places` is `[rows, fields]`, and says which of the vectors each cell has."""

        def predictions(share: np.ndarray) -> list[np.ndarray]:
            starts = range(0, len(share), _RUN_ROWS)
            return [self.of_vectors(vectors.take(share[start : start + _RUN_ROWS], 0)) for start in starts]

        if (threads := min(self._threads, len(places) // self._thread_rows)) < 2:
            return predictions(places)
        first, *others = np.array_split(places, threads)
        with ThreadPoolExecutor(len(others)) as pool:
            later = pool.map(predictions, others)
            return [*predictions(first), *chain.from_iterable(later)]


def session_of(graph: bytes | Path) -> Any:
    """It works on the caller's thread: a pool of its own would not survive a fork, and neither would a held lock."""
    require(onnxruntime is not None, "Serving needs onnxruntime. Install it with: pip install onnxruntime")
    onnxruntime.disable_telemetry_events()  # where the host had imported it already
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both take locks, and keep memory
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    session._model_bytes = None  # a second copy of the weights, which it keeps for falling back to other providers
    return session
