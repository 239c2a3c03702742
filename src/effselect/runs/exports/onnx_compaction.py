"""The same ONNX graph in fewer bytes and steps, which counts where a lookup takes only some kilobytes."""

from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset20 as op

_SMALL = 256
"""Bytes up to which the added nodes would take what is saved."""
_NARROW_TYPES = (np.uint8, np.int8, np.uint16, np.float16, np.uint32)


def _shifted_right(self: Any, other: Any) -> Any:
    """Only for int64 that is not negative. The exporter's own shift takes four more steps to keep a sign."""
    unsigned: Any = (op.Cast(number, to=ir.DataType.UINT64) for number in (self, other))
    return op.Cast(op.BitShift(*unsigned, direction="RIGHT"), to=ir.DataType.INT64)


UNSIGNED_SHIFTS = {torch.ops.aten.bitwise_right_shift.Tensor: _shifted_right}


def compact(graph: ir.Graph) -> None:
    """Narrow its constants, number its steps in place of their names, and leave out the shapes that can be inferred."""
    _narrow_constants(graph)
    graph.metadata_props.clear()
    for value in (*graph.inputs, *graph.outputs, *graph.initializers.values()):
        value.metadata_props.clear()
    for number, node in enumerate(graph):
        node.name = str(number)  # onnxruntime 1.20 needs them to differ
        for place, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name, value.shape, value.type = f"{number}.{place}", None, None


def _narrow_constants(graph: ir.Graph) -> None:
    """Without loss: each becomes a narrower type, or positions among its distinct numbers, whichever is smaller.

    A runtime widens them again once, as it loads the graph.
    """
    for name, constant in list(graph.initializers.items()):
        assert constant.const_value is not None
        if (array := constant.const_value.numpy()).nbytes <= _SMALL or array.itemsize == 1:
            continue
        narrow, (distinct, positions) = _narrowest(array), np.unique(array, return_inverse=True)
        positions = _narrowest(positions.reshape(array.shape))
        if distinct.nbytes + positions.nbytes + _SMALL < narrow.nbytes:
            nodes = [_cast(graph, f"{name}.positions", positions, ir.DataType.INT64)]
            nodes.append(ir.node("Gather", [_constant(graph, f"{name}.distinct", distinct), *nodes[0].outputs]))
        elif narrow is not array:
            nodes = [_cast(graph, f"{name}.narrow", narrow, constant.const_value.dtype)]
        else:
            continue
        graph.insert_before(graph[0], nodes)
        ir.convenience.replace_all_uses_with(constant, nodes[-1].outputs[0])
        del graph.initializers[name]


def _narrowest(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        copies = (array.astype(dtype) for dtype in _NARROW_TYPES if np.dtype(dtype).itemsize < array.itemsize)
        return next((copy for copy in copies if np.array_equal(copy, array)), array)


def _constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    graph.register_initializer(value := ir.val(name, const_value=ir.tensor(array, name=name)))
    return value


def _cast(graph: ir.Graph, name: str, array: np.ndarray, dtype: ir.DataType) -> ir.Node:
    return ir.node("Cast", [_constant(graph, name, array)], {"to": dtype.value})
