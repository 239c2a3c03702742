"""The dense part of a model, in onnxruntime."""

import os
from pathlib import Path
from typing import Any

from effselect.errors import InputError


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
