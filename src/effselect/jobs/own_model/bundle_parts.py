"""What a saved model with `keys` holds for `export --to bundle`, which has no code of the model to run."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import NumericHead, Task
from effselect.errors import EffselectError, InputError, require
from effselect.jobs.own_model.batch_inputs import PLAIN_BATCHES, BatchSample
from effselect.jobs.own_model.dense_graph import DenseGraph, StandIn, graph_inputs
from effselect.jobs.own_model.examples import Examples
from effselect.jobs.own_model.keyed_lookup import keyed_lookup, vectors_of
from effselect.jobs.own_model.raw_keys import Texts
from effselect.jobs.own_model.served_columns import KeyedGroup, ServedColumns, input_name
from effselect.learners.module.copying import copy_for_scoring
from effselect.learners.module.embedding_hooks import Forward
from effselect.learners.module.learner import ModuleLearner
from effselect.lookup.table import Lookup
from effselect.runs.exports.onnx_model import TOLERANCE, require_onnx
from effselect.runs.record import LOOKUP, JsonObject
from effselect.serving.files import GRAPH
from effselect.serving.keyed_model import BLOCK_ROWS, KeyedModel

logger = logging.getLogger(__name__)

SERVING = "serving.json"
"""The description of the two other files with the rows that check them, or else the `refusal`."""
DIFFERS = (
    "The model may compute on the ids of a table with keys, beyond looking them up and comparing them with padding, "
    "or a row's prediction may depend on its batch. Move that out of the model, or take the table out of keys."
)


@dataclass(frozen=True)
class Unservable:
    reason: str

    def write(self, _: nn.Module, folder: Path) -> None:
        logger.info("This model cannot be exported as a bundle. %s", self.reason)
        (folder / SERVING).write_text(json.dumps({"refusal": self.reason}) + "\n", encoding="ascii")


def bundle_parts(forward: Forward, full: ModuleLearner, examples: Examples, texts: Texts) -> "BundleParts | Unservable":
    """Whatever stands in the way of a bundle, the model is still compressed and saved."""
    try:
        sample = BatchSample.of(examples.held_out["valid"].batches, full.hooked)
        columns = ServedColumns(full.hooked, full.ids, texts, sample)
        return BundleParts(forward, full.task, full.hooked.gives_probabilities, columns)
    except Exception as error:  # the user's own code may raise anything
        return Unservable(_reason(error))


@dataclass(frozen=True)
class BundleParts:
    forward: Forward
    task: Task
    gives_probabilities: bool
    served: ServedColumns

    def write(self, model: nn.Module, folder: Path) -> None:
        try:
            require_onnx("bundle")
            with torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext():
                lookup, graph, serving = self._checked(model)
        except Exception as error:  # the user's own code may raise anything
            Unservable(_reason(error)).write(model, folder)
            return
        (folder / LOOKUP).write_bytes(lookup.to_bytes())
        (folder / GRAPH).write_bytes(graph)
        (folder / SERVING).write_text(json.dumps(serving) + "\n", encoding="ascii")

    def _checked(self, shipped: nn.Module) -> tuple[Lookup, bytes, JsonObject]:
        """The TorchScript exporter comes first, as it takes a fraction of the other's time. Each fails at times."""
        model, groups = copy_for_scoring(shipped, []), self.served.groups
        lookup, vocabularies = keyed_lookup(model, groups, lambda *arguments: self._is_masked(model, *arguments))
        first_id = max(len(group.raw_ids) + len(group.tables.field_starts) for group in groups)
        self._require_wide_ids(first_id)
        stand_ins = dict(pair for group in groups for pair in _stand_ins(model, group, lookup, vocabularies))
        dense, problems = DenseGraph(copy_for_scoring(shipped, []), self._predict, stand_ins, first_id), []
        scales = [
            max(2 * head.deviation, abs(head.mean)) if isinstance(head, NumericHead) else 1.0
            for head in self.task.heads
        ]
        for dynamo in (False, True):
            try:
                graph = dense.exported(self.served.sample.inputs, lookup.columns, dynamo=dynamo)
                described: JsonObject = self._described(graph) | {"first_id": first_id, "vocabularies": vocabularies}
                rows, inputs = self.served.raw_rows(described["columns"])
                with torch.no_grad():
                    expected = self._predict(model, inputs).double().cpu().numpy()
                served = KeyedModel(described, lookup, graph)
                errors = np.concatenate([served.predict(rows) - expected, served.predict(rows[0]) - expected[:1]])
                difference = np.abs(errors / scales).max()
                # The sample lacks most ids, and the model may treat one of those apart.
                for swept in self.served.sweeps():
                    other_rows, inputs = self.served.raw_rows(described["columns"], swept)
                    with torch.no_grad():
                        errors = served.predict(other_rows) - self._predict(model, inputs).cpu().numpy()
                    difference = np.maximum(difference, np.abs(errors / scales).max())
                require(difference <= TOLERANCE, f"Its graph differs from the model by {difference:.2g}. {DIFFERS}")
            except Exception as error:
                problems.append(error)
            else:
                return (
                    lookup,
                    graph,
                    {"bundle": described, "rows": rows, "expected": expected.tolist(), "scales": scales},
                )
        raise next((error for error in problems if isinstance(error, EffselectError)), problems[0])

    def _predict(self, model: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
        """Probabilities and numbers: `[rows]`, or `[rows, heads]`."""
        result = self.forward(model, self.served.sample.batch(inputs))
        given = result if isinstance(result, Tensor | Mapping) else result[0]
        heads = given.values() if isinstance(given, Mapping) else given.reshape(-1, len(self.task)).unbind(1)
        columns = [
            (column.sigmoid() if head.is_label and not self.gives_probabilities else column).reshape(-1).float()
            for head, column in zip(self.task.heads, heads, strict=True)
        ]
        return columns[0] if len(columns) == 1 else torch.stack(columns, 1)

    def _described(self, graph: bytes) -> JsonObject:
        taken, read = graph_inputs(graph)
        return {
            "targets": self.task.names,
            "columns": [column for column in self.served.columns if column["input"] in read],
            "inputs": {
                input_name(place): {"shape": list(values.shape[1:]), "dtype": str(values.dtype).removeprefix("torch.")}
                for place, values in self.served.sample.inputs.items()
                if input_name(place) in taken
            },
        }

    @torch.no_grad()
    def _is_masked(self, model: nn.Module, group: KeyedGroup, first: int, second: int) -> bool:
        """Whether the model tells apart two old ids that have the same vector."""
        one, other = (self._predict(model, self.served.filled(group, old_id)) for old_id in (first, second))
        return not torch.equal(one, other)

    def _require_wide_ids(self, first_id: int) -> None:
        highest = first_id + BLOCK_ROWS * sum(len(column["parts"]) for column in self.served.columns)
        inputs = {input_name(place): values.dtype for place, values in self.served.sample.inputs.items()}
        for column in (column for column in self.served.columns if any(column["parts"])):
            dtype = inputs[column["input"]]
            require(
                highest <= (2 / torch.finfo(dtype).eps if dtype.is_floating_point else torch.iinfo(dtype).max),
                f"The ids of {column['name']!r} are {dtype}, which is too narrow to serve them. Give them as int64.",
            )


def _stand_ins(
    model: nn.Module, group: KeyedGroup, lookup: Lookup, vocabularies: Sequence[JsonObject]
) -> Iterator[tuple[str, StandIn]]:
    """An id past the table's end stands for the unknown ids of a field that has no row for them."""
    numbers = range(group.first_vocabulary, group.first_vocabulary + len(group.tables.field_starts))
    rows, first_column = len(group.raw_ids), 0
    old_ids = {old_id for number in numbers for old_id in vocabularies[number]["old_ids"] if old_id < rows}
    real = torch.tensor(sorted(old_ids | group.compared_ids), dtype=torch.int64)
    books: list[Any] = [lookup.codebooks[number] for number in numbers]
    shared = np.vstack([book.vectors(np.zeros(1, int), np.zeros((1, book.widths.shape[1]), int)) for book in books])
    for name in group.tables.tables:
        vectors = vectors_of(model.get_submodule(name), real)
        own = torch.from_numpy(shared[:, first_column : first_column + vectors.shape[1]]).to(vectors)
        own_ids = torch.cat([real, rows + torch.arange(len(numbers))]).to(vectors.device)
        yield name, StandIn(first_column, own_ids, torch.cat([vectors, own]))
        first_column += vectors.shape[1]


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    cause = " ".join(str(error).split())[:300]
    return (
        f"Its forward cannot be made an ONNX graph that onnxruntime runs ({type(error).__name__}: {cause}). "
        f"Give a float32 model that torch.onnx.export takes with any number of rows. {PLAIN_BATCHES}"
    )
