"""The embedding table joined to a backbone."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import Batch, Dataset, Layout, Plan
from effselect.errors import look_up
from effselect.models.dcn import DCN
from effselect.models.masknet import MaskNet
from effselect.models.options import ModelOptions
from effselect.models.pairs import FieldPairs

# Each is built from (fields, dim, hidden), and maps [batch, fields, dim] to [batch] logits.
BACKBONES: dict[str, Callable[[int, int, Sequence[int]], nn.Module]] = {
    "dcn": DCN,
    "masknet": MaskNet,
    "field-pairs": FieldPairs,
}
INITIAL_SPREAD = 0.01


class ClickModel(nn.Module):
    """The table is a buffer: gradients are taken for the looked-up vectors, never for the whole of it."""

    table: Tensor
    calibration: Tensor
    """The scale and the shift of the backbone's logits. Training fits them last, on validation rows."""

    def __init__(self, layout: Layout, options: ModelOptions, seed: int = 0) -> None:
        super().__init__()
        self.layout, self.options = layout, options
        build = look_up(BACKBONES, options.model, "model")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            # The backbone comes first, so that tables of any size get the same one from a seed.
            self.backbone = build(len(layout.fields), options.dim, options.hidden)
            self.register_buffer("table", torch.empty(layout.table_rows, options.dim).normal_(0, INITIAL_SPREAD))

        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    @property
    def parameter_count(self) -> int:
        return self.table.numel() + sum(weights.numel() for weights in self.parameters())

    def forward(self, batch: Batch) -> Tensor:
        return self.backbone(self.look_up(batch)) * self.calibration[0] + self.calibration[1]

    def look_up(self, batch: Batch) -> Tensor:
        """`[batch, fields, dim]`, with each list's vectors averaged."""
        vectors = gather_rows(self.table, batch.ids)
        if batch.cells is not None:
            vectors = sum_by_place(vectors * self.tensor(batch.shares)[:, None], batch.cells, len(batch) * batch.fields)
        return vectors.view(len(batch), batch.fields, -1)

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

    def tensor(self, array: np.ndarray | None) -> Tensor:
        """The array on this model's device."""
        return torch.as_tensor(array, device=self.table.device)


def gather_rows(table: Tensor, ids: np.ndarray) -> Tensor:
    """`table[ids]`."""
    if not table.is_cpu:
        return table.index_select(0, torch.as_tensor(ids, device=table.device))
    # Twice as fast as index_select for rows this short.
    return torch.from_numpy(table.numpy().take(ids, axis=0))


def sum_by_place(values: Tensor, places: np.ndarray, count: int) -> Tensor:
    """`[count, dim]`: the sum of the rows of `values` at each place, in a repeatable order."""
    sums, index = (
        values.new_zeros(count, values.shape[1]),
        torch.as_tensor(places, device=values.device).long(),
    )
    if values.is_cpu:
        return sums.scatter_add_(0, index[:, None].expand_as(values), values)
    return sums.index_put_((index,), values, accumulate=True)


def mean_by_place(values: Tensor, weights: np.ndarray, places: np.ndarray, count: int) -> Tensor:
    """The same as a weighted mean; zeros at a place with no weight."""
    shares = weights / np.maximum(np.bincount(places, weights), 1e-12)[places]
    return sum_by_place(values * torch.as_tensor(shares).to(values)[:, None], places, count)
