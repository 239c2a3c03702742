"""A user's `forward` as an ONNX graph that is given the vectors of the tables with keys. `KeyedModel` runs it."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from effselect.jobs.own_model.served_columns import input_name
from effselect.learners.module.coded_tables import CodedTable, pooled
from effselect.learners.module.shrunk import Table
from effselect.runs.exports.onnx_model import quiet
from effselect.serving.keyed_model import VECTORS

# The exporters take a length of 1 for a constant.
EXAMPLE_ROWS, EXAMPLE_VECTORS = 5, 7


class StandIn(NamedTuple):
    """What takes the place of one table."""

    first_column: int
    own_ids: Tensor
    own_vectors: Tensor
    """Of the old ids that the graph is given as they are."""


class DenseGraph(nn.Module):
    def __init__(
        self,
        model: nn.Module,
        predict: Callable[[nn.Module, Sequence[Tensor]], Tensor],
        stand_ins: Mapping[str, StandIn],
        first_id: int,
    ) -> None:
        """It changes `model`, which must be a copy."""
        super().__init__()
        self.model, self._predict = model, predict
        given: list[Tensor] = []
        self._give = partial(given.__setitem__, slice(None))  # torch.export refuses to assign an attribute
        by_source = {id(_source(model.get_submodule(name))): stand_in for name, stand_in in stand_ins.items()}
        for table in model.modules():
            if isinstance(table, Table) and (stand_in := by_source.get(id(_source(table)))):
                vars(table)["forward"] = partial(_look_up, table, stand_in, first_id, given)

    def forward(self, vectors: Tensor, inputs: list[Tensor]) -> Tensor:
        self._give([vectors])
        predictions = self._predict(self.model, inputs)
        self._give([])
        return predictions

    def exported(self, inputs: Mapping[int, Tensor], columns: int, *, dynamo: bool) -> bytes:
        device = next(self.parameters()).device
        example = torch.ones(EXAMPLE_VECTORS, columns, device=device), [each[:EXAMPLE_ROWS] for each in inputs.values()]
        names, file = [VECTORS, *map(input_name, inputs)], io.BytesIO()
        options: dict[str, Any] = {"input_names": names, "output_names": ["predictions"], "verbose": False}
        with quiet(logging.getLogger("torch.onnx")), warnings.catch_warnings(action="ignore"), torch.no_grad():
            if not dynamo:
                axes = {name: {0: "distinct" if name == VECTORS else "batch"} for name in [*names, "predictions"]}
                torch.onnx.export(self.eval(), example, file, dynamo=False, dynamic_axes=axes, **options)  # type: ignore[arg-type]
                return file.getvalue()
            free = {0: torch.export.Dim.AUTO}
            program = torch.onnx.export(self.eval(), example, dynamic_shapes=(free, [free] * len(inputs)), **options)
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        return bytes(program.model_proto.SerializeToString())


def graph_inputs(graph: bytes) -> tuple[set[str], set[str]]:
    """The names of all, and of those whose values count. Of a label, say, at most the shape does."""
    import onnx

    top = onnx.load_from_string(graph).graph
    return {each.name for each in top.input}, set(_read_names(top))


def _read_names(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield from node.input if node.op_type != "Shape" else ()
        for attribute in node.attribute:
            yield from _read_names(attribute.g)


def _source(table: Any) -> object:
    """The same for tables that are tied."""
    return table.vectors if isinstance(table, CodedTable) else table.weight


def _look_up(
    table: Table,
    stand_in: StandIn,
    first_id: int,
    given: list[Tensor],
    input: Tensor,
    offsets: Tensor | None = None,
    per_sample_weights: Tensor | None = None,
) -> Tensor:
    """The last three parameters are named as in the modules' own forward."""
    first_column, own_ids, own_vectors = stand_in
    ids = input.long() if isinstance(table, nn.Embedding) else input.long().reshape(-1)
    found = functional.embedding((ids - first_id).clamp_min(0), given[0])
    found = found[..., first_column : first_column + table.embedding_dim].to(own_vectors.dtype)
    is_own = ids.unsqueeze(-1) == own_ids
    own = functional.embedding((is_own.long() * torch.arange(len(own_ids), device=ids.device)).sum(-1), own_vectors)
    vectors = torch.where((ids < first_id).unsqueeze(-1), own, found)
    if isinstance(table, nn.Embedding):
        return vectors
    return pooled(vectors, input, offsets, per_sample_weights, table.mode, table.include_last_offset, table.padding_idx)
