"""The dense part of a model, in onnxruntime."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from effselect.errors import InputError
from effselect.system import reading_threads

# Rows times the graph's bytes. That is about half a millisecond of work, and starting a thread takes a fifth of it.
_THREAD_WORK = 250_000_000


class DenseModel:
    """A large batch is shared among threads that end with the call, so that a fork finds none to lose."""

    def __init__(self, graph: bytes) -> None:
        self._session, self._thread_rows = session_of(graph), _THREAD_WORK // len(graph) + 1
        self._outputs = [output.name for output in self._session.get_outputs()]
        limit = os.environ.get("OMP_NUM_THREADS", "")
        self._threads = int(limit) if limit.isdecimal() else reading_threads()

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        if (threads := min(self._threads, len(vectors) // self._thread_rows)) < 2:
            return self._run(vectors)
        first, *others = np.array_split(vectors, threads)
        with ThreadPoolExecutor(len(others)) as pool:
            later = pool.map(self._run, others)
            return np.concatenate([self._run(first), *later])

    def _run(self, vectors: np.ndarray) -> np.ndarray:
        return self._session.run(self._outputs, {"vectors": vectors})[0]


def session_of(graph: bytes | Path) -> Any:
    """It works on the caller's thread: a pool of its own would not survive a fork, and neither would a held lock."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import; effselect never uses the network
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise InputError("Serving needs onnxruntime. Install it with: pip install onnxruntime") from None
    onnxruntime.disable_telemetry_events()  # where the host had imported it already
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both take locks, and keep memory
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
