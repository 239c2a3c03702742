"""The maps from a table's original ids to the rows of its smaller replacement."""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import torch
from torch import Tensor, nn

from effselect.learners.module.coded import CodedRows

BUFFERS = ("kept_ids", "field_starts", "column_fields")


class IdMap(nn.Module):
    """From old ids to rows: the kept ids in order, then one row per field for all its other ids.

    An id that the original table refuses gets the row after the last. So the look-up raises its own error,
    in an exported graph too, and the host never waits for a GPU to check the ids.
    """

    kept_ids: Tensor
    field_starts: Tensor
    column_fields: Tensor

    def __init__(self, kept_ids: Tensor, field_starts: Tensor, column_fields: Tensor, num_embeddings: int) -> None:
        super().__init__()
        for name, buffer in zip(BUFFERS, (kept_ids, field_starts, column_fields), strict=True):
            self.register_buffer(name, buffer)
        # Plain numbers, as tracers turn a tensor's length into a part of the graph.
        self.kept, self.fields, self.columns = len(kept_ids), len(field_starts), len(column_fields)
        self.num_embeddings, self.rows = num_embeddings, self.kept + self.fields

    def forward(self, ids: Tensor) -> Tensor:
        wanted = ids.to(torch.int32).contiguous()
        rows = self.kept + _fields_of(wanted, self.field_starts, self.fields, self.column_fields, self.columns)
        if self.kept > 0:
            places = _last_not_above(self.kept_ids, self.kept, wanted)
            rows = torch.where(self.kept_ids[places] == wanted, places, rows)
        return rows.masked_fill((ids < 0) | (ids >= self.num_embeddings), self.rows).type_as(ids)


class SharedRowMap(nn.Module):
    """The same for a compressed table, whose rows many ids share."""

    def __init__(self, coded: CodedRows) -> None:
        super().__init__()
        self.coded = coded
        self.num_embeddings, self.rows = coded.num_embeddings, coded.rows

    def forward(self, ids: Tensor) -> Tensor:
        return self.coded(ids)


AnyIdMap = IdMap | SharedRowMap


def _fields_of(ids: Tensor, field_starts: Tensor, fields: int, column_fields: Tensor, columns: int) -> Tensor:
    if columns > 0 and ids.dim() == 2 and ids.shape[1] == columns:
        # The column is surer than the id: where a field begins is known only from the ids that were seen.
        return column_fields.long().expand_as(ids)
    return _last_not_above(field_starts, fields, ids)


def _last_not_above(ordered: Tensor, length: int, wanted: Tensor) -> Tensor:
    """For each wanted number, the last place in `ordered` that holds no larger one, or else 0."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
        if length > 1 and not torch.jit.is_tracing() and not torch.compiler.is_exporting():
            return (torch.searchsorted(ordered, wanted, right=True) - 1).clamp_min(0)
    # ONNX has no searchsorted, so a graph gets a binary search with a fixed number of steps.
    places = torch.zeros_like(wanted, dtype=torch.int64)
    while length > 1:
        middle = places + length // 2
        places = torch.where(ordered[middle] <= wanted, middle, places)
        length -= length // 2
    return places


# torch.fx cannot trace their branches, and records them as calls.
torch.fx.wrap("_fields_of")
torch.fx.wrap("_last_not_above")
