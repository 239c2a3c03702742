"""The embedding table joined to a backbone."""

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import Batch, Dataset, Layout, Plan
from effselect.models.gate import Gate, Moment
from effselect.models.options import ModelOptions
from effselect.models.seeding import seeded
from effselect.models.transfer import Array, on_device


class ClickModel(nn.Module):
    """The table is a buffer: gradients are taken for the looked-up vectors, never for the whole of it."""

    table: Tensor
    calibration: Tensor
    """The scale and the shift of the backbone's logits. Training fits them last, on validation rows."""

    def __init__(self, layout: Layout, options: ModelOptions, seed: int = 0, slots: int | None = None) -> None:
        super().__init__()
        self.layout, self.options = layout, options
        self.gate: Gate | None = None
        with seeded(seed):
            # The backbone comes first, so that tables of any size get the same one from a seed.
            self.backbone = options.backbone(slots or len(layout.fields))
            self.register_buffer("table", torch.empty(layout.table_rows, options.columns))
            options.initialise(self.table)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    @property
    def parameter_count(self) -> int:
        return self.table.numel() + sum(weights.numel() for weights in self.parameters())

    def forward(self, batch: Batch) -> Tensor:
        return self.logits(gather_rows(self.table, batch.ids), batch) * self.calibration[0] + self.calibration[1]

    def logits(self, rows: Tensor, batch: Batch, moment: Moment | None = None) -> Tensor:
        """Uncalibrated, from the table's rows for `batch.ids`."""
        if self.gate is None:
            return self.backbone(self._pooled(rows, batch))
        rows = self.gate.on_values(rows, self.tensor(batch.ids), moment)
        return self.backbone(self.gate.on_fields(self._pooled(rows, batch), moment))

    def look_up(self, batch: Batch) -> Tensor:
        """`[batch, fields, columns]`, with each list's vectors averaged."""
        return self._pooled(gather_rows(self.table, batch.ids), batch)

    def _pooled(self, rows: Tensor, batch: Batch) -> Tensor:
        if batch.cells is not None:
            rows = sum_by_place(rows * self.tensor(batch.shares)[:, None], batch.cells, len(batch) * batch.fields)
        return rows.view(len(batch), batch.fields, -1)

    def per_occurrence(self, batch: Batch, gradients: Tensor) -> Tensor:
        """Carry gradients for `look_up`'s result back to `[occurrences, dim]`, in the order of `batch.ids`."""
        gradients = gradients.flatten(0, 1)
        if batch.cells is None:
            return gradients
        return gradients[self.tensor(batch.cells)] * self.tensor(batch.shares)[:, None]

    def pruned(self, plan: Plan, dataset: Dataset) -> "ClickModel":
        """A copy with the plan's table. A row that values now share starts at their mean, by count."""
        smaller = ClickModel(plan.layout, self.options).to(self.table.device)
        smaller.backbone.load_state_dict(self.backbone.state_dict())
        smaller.calibration.copy_(self.calibration)
        smaller.table.copy_(
            mean_by_place(self.table, dataset.counts + 1e-3, plan.remap(dataset.hashes), len(smaller.table))
        )
        return smaller

    def tensor(self, array: Array | None) -> Tensor:
        """The array on this model's device."""
        return on_device(array, self.table.device)


def gather_rows(table: Tensor, ids: Array) -> Tensor:
    """`table[ids]`."""
    if not table.is_cpu or isinstance(ids, Tensor):
        return table.index_select(0, on_device(ids, table.device))
    # Twice as fast as index_select for rows this short.
    return torch.from_numpy(table.numpy().take(ids, axis=0))


def sum_by_place(values: Tensor, places: np.ndarray, count: int) -> Tensor:
    """`[count, dim]`: the sum of the rows of `values` at each place, in a repeatable order."""
    sums, index = values.new_zeros(count, values.shape[1]), on_device(places, values.device).long()
    if values.is_cpu:
        return sums.scatter_add_(0, index[:, None].expand_as(values), values)
    return sums.index_put_((index,), values, accumulate=True)


def mean_by_place(values: Tensor, weights: np.ndarray, places: np.ndarray, count: int) -> Tensor:
    """The same as a weighted mean; zeros at a place with no weight."""
    shares = weights / np.maximum(np.bincount(places, weights), 1e-12)[places]
    return sum_by_place(values * torch.as_tensor(shares).to(values)[:, None], places, count)
