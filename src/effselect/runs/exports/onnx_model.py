"""`model.onnx`: from table rows to a probability, or to a prediction for each target."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import IdLists, Layout, Shard, Split, Task
from effselect.dataset.task import Head, NumericHead
from effselect.errors import GateError, require
from effselect.models.click_model import ClickModel
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.record import JsonObject

FILE = "model.onnx"
TOLERANCE = 1e-5
CHECKED_BATCHES = (1, 3, 1000)
PADDING = -1

Shapes = dict[str, dict[int, str]]
"""For each input, the names of its axes of any length."""
Examples = Callable[[int], tuple[list[np.ndarray], Split]]
"""Gives a graph's inputs for so many rows, and the same rows as the model takes them."""


class DenseGraph(nn.Module):
    """Takes `[batch, fields, columns]` vectors."""

    def __init__(self, model: ClickModel, task: Task) -> None:
        super().__init__()
        self.task, self.backbone, self.calibration = task, model.backbone, model.calibration

    def forward(self, inputs: list[Tensor]) -> Tensor:
        outputs = self.backbone(inputs[0]) * self.calibration[0] + self.calibration[1]
        if all(head.is_label for head in self.task.heads):
            predictions = _sigmoid(outputs)
        else:
            predictions = torch.stack([_predicted(head, outputs[:, n]) for n, head in enumerate(self.task.heads)], 1)
        return predictions.squeeze(1) if len(self.task) == 1 else predictions


class _Graph(nn.Module):
    """Takes `[batch, fields]` rows of the single-valued fields, then `[batch, length]` rows for each list."""

    def __init__(self, model: ClickModel, task: Task, int8: Int8Table | None) -> None:
        super().__init__()
        self.dense = DenseGraph(model, task)
        self.table = int8.codes if int8 else model.table
        vocabularies = torch.from_numpy(model.layout.field_vocabularies)
        self.starts = torch.from_numpy(model.layout.starts)[vocabularies]
        self.single_starts = self.starts[model.layout.single_fields]
        self.field_scales = int8.scales[vocabularies] if int8 else None
        self.order = torch.from_numpy(np.argsort(np.append(model.layout.single_fields, model.layout.list_fields)))
        self.list_fields, self.has_singles = model.layout.list_fields.tolist(), len(self.single_starts) > 0

    def forward(self, inputs: list[Tensor]) -> Tensor:
        parts = [self.table[inputs[0] + self.single_starts].float()] if self.has_singles else []
        for field, rows in zip(self.list_fields, inputs[self.has_singles :], strict=True):
            present = (rows != PADDING).float()[:, :, None]
            vectors = self.table[rows.clamp_min(0) + self.starts[field]].float() * present
            parts.append(vectors.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1))
        vectors = torch.cat(parts, 1)[:, self.order] if self.list_fields else parts[0]
        if self.field_scales is not None:
            vectors = vectors * self.field_scales
        return self.dense([vectors])


def _predicted(head: Head, outputs: Tensor) -> Tensor:
    """`Head.predictions` in float64, since float32 cannot hold a small spread around a large mean."""
    if not isinstance(head, NumericHead):
        return _sigmoid(outputs).double()
    mean, deviation = torch.tensor([head.mean, head.deviation], dtype=torch.float64)
    return mean + 2 * deviation * head.expected(outputs).double()


def _sigmoid(logits: Tensor) -> Tensor:
    """onnxruntime's own is right only to about 1e-7, which would tie or misorder the small probabilities of clicks."""
    return 1 / (1 + (-logits).exp())


def require_onnx(to: str) -> None:
    missing = [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]
    require(not missing, f"--to {to} needs {', '.join(missing)}. Install effselect with its [onnx] extra.")


@contextmanager
def quiet(logger: logging.Logger) -> Iterator[None]:
    """Without its warnings."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def write_onnx(model: ClickModel, task: Task, int8: Int8Table | None, folder: Path) -> JsonObject:
    """Export a model that is on the processor, and check the file against it in onnxruntime."""
    layout = model.layout
    inputs, shapes = named_inputs(layout, "rows")
    reference = int8.in_copy_of(model) if int8 else model
    checked = _written(_Graph(model, task, int8), shapes, partial(_random_rows, layout), reference, task, folder)
    return {"inputs": inputs, "padding": PADDING, **checked}


def write_onnx_of_vectors(model: ClickModel, task: Task, folder: Path) -> JsonObject:
    """The same without the table, whose rows serve only to check the file."""

    def examples(size: int) -> tuple[list[np.ndarray], Split]:
        split = _random_rows(model.layout, size)[1]
        return [model.look_up(split.batch(np.arange(size))).numpy()], split

    checked = _written(DenseGraph(model, task), {"vectors": {0: "batch"}}, examples, model, task, folder)
    return {"inputs": {"vectors": [field.name for field in model.layout.fields]}, **checked}


def named_inputs(layout: Layout, singles: str) -> tuple[dict[str, list[str]], Shapes]:
    """Each input's fields and axes. The input of the single-valued fields comes first, under the name given."""
    names = [field.name for field in layout.fields]
    inputs = {singles: [names[field] for field in layout.single_fields]} if len(layout.single_fields) else {}
    inputs |= {f"list_{number}": [names[field]] for number, field in enumerate(layout.list_fields)}
    return inputs, {name: {0: "batch"} | ({} if name == singles else {1: f"{name}_length"}) for name in inputs}


def exported(
    graph: nn.Module, inputs: Shapes, example: list[np.ndarray], task: Task, translations: dict[Any, Any] | None = None
) -> torch.onnx.ONNXProgram:
    """`translations` take the place of the exporter's own, for some of PyTorch's operators."""
    # The exporter lists optional packages that no click model needs.
    with quiet(logging.getLogger("torch.onnx")), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            ([*map(torch.from_numpy, example)],),
            input_names=list(inputs),
            output_names=["probability" if task.is_one_label else "predictions"],
            dynamic_shapes=(list(inputs.values()),),
            custom_translation_table=translations,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program


def _written(
    graph: nn.Module, inputs: Shapes, examples: Examples, model: ClickModel, task: Task, folder: Path
) -> JsonObject:
    """The graph must predict as `model` does."""
    require_onnx("onnx")
    exported(graph, inputs, examples(5)[0], task).save(folder / FILE)
    difference = _largest_difference(model, task, folder / FILE, list(inputs), examples)
    if not difference <= TOLERANCE:
        raise GateError(
            f"{FILE} differs from PyTorch by {difference:.2g}, so nothing was written. Try another onnxruntime.",
            {"onnx": {"largest_difference": difference if np.isfinite(difference) else None}},
        )
    targets = {} if task.is_one_label else {"targets": task.names}
    return {**targets, "largest_difference": difference}


def _largest_difference(model: ClickModel, task: Task, path: Path, names: list[str], examples: Examples) -> float:
    """Numbers are compared as they were scaled for training, so that their units do not matter."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import; effselect never uses the network
    import onnxruntime

    session, differences = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), []
    for size in CHECKED_BATCHES:
        inputs, split = examples(size)
        with torch.no_grad():
            expected = task.expected(model(split.batch(np.arange(size))).numpy())
        (found,) = session.run(None, dict(zip(names, inputs, strict=True)))
        differences.append(np.abs(task.scaled(found.reshape(expected.shape)) - expected).max())
    return float(np.max(differences))


def _random_rows(layout: Layout, size: int) -> tuple[list[np.ndarray], Split]:
    random, vocabularies = np.random.default_rng(size), layout.field_vocabularies
    singles = vocabularies[layout.single_fields]
    rows = random.integers(0, layout.sizes[singles], (size, len(singles)))
    inputs, lists = [rows] if len(singles) else [], []
    for number, vocabulary in enumerate(vocabularies[layout.list_fields]):
        width = 2 + number + size % 4
        lengths = random.integers(1, width + 1, size)
        present = np.arange(width) < lengths[:, None]
        inputs.append(np.where(present, random.integers(0, layout.sizes[vocabulary], present.shape), PADDING))
        ids = inputs[-1][present] + layout.starts[vocabulary]
        lists.append(IdLists(np.append(0, lengths.cumsum()), ids.astype(np.int32)))
    return inputs, Split(layout, (Shard((rows + layout.starts[singles]).astype(np.int32), tuple(lists)),))
