"""The embedding table joined to a backbone."""

import torch
from torch import Tensor, nn

from effselect.dataset import Batch, Layout
from effselect.models.options import ModelOptions
from effselect.models.selector import Selector, StepContext
from effselect.models.tensors import Array, gather_rows, on_device, seeded, sum_by_place


class ClickModel(nn.Module):
    """The table is a buffer: gradients are taken for the looked-up vectors, never for the whole of it."""

    table: Tensor
    calibration: Tensor
    """The scale and the shift of each head's output. Training fits them last, on validation rows."""

    def __init__(
        self, layout: Layout, options: ModelOptions, seed: int = 0, slots: int | None = None, heads: int = 1
    ) -> None:
        super().__init__()
        self.layout, self.options, self.heads = layout, options, heads
        self.selector: Selector | None = None
        with seeded(seed):
            # The backbone comes first, so that tables of any size get the same one from a seed.
            self.backbone = options.backbone(slots or len(layout.fields), heads)
            self.register_buffer("table", torch.empty(layout.table_rows, options.columns))
            options.initialise(self.table)
        self.register_buffer("calibration", torch.tensor([[1.0] * heads, [0.0] * heads]).squeeze(1))

    @property
    def parameter_count(self) -> int:
        return self.table.numel() + sum(weights.numel() for weights in self.parameters())

    def forward(self, batch: Batch) -> Tensor:
        """`[batch, heads]`: each head's calibrated output, which for a label is its logit."""
        return self.calibrated(self.raw_outputs(gather_rows(self.table, batch.ids), batch))

    def calibrated(self, raw_outputs: Tensor) -> Tensor:
        return raw_outputs * self.calibration[0] + self.calibration[1]

    def forget_calibration(self) -> None:
        self.calibration[0], self.calibration[1] = 1, 0

    def raw_outputs(self, rows: Tensor, batch: Batch, context: StepContext | None = None) -> Tensor:
        """Before calibration, from the table's rows for `batch.ids`."""
        if self.selector is None:
            vectors = self._pooled(rows, batch)
        else:
            rows = self.selector.on_values(rows, self.tensor(batch.ids), context)
            vectors = self.selector.on_fields(self._pooled(rows, batch), context)
        return self.backbone(vectors)

    def look_up(self, batch: Batch) -> Tensor:
        """`[batch, fields, columns]`, with each list's vectors averaged."""
        return self._pooled(gather_rows(self.table, batch.ids), batch)

    def _pooled(self, rows: Tensor, batch: Batch) -> Tensor:
        if batch.cells is not None:
            rows = sum_by_place(rows * self.tensor(batch.shares)[:, None], batch.cells, len(batch) * batch.fields)
        return rows.view(len(batch), batch.fields, -1)

    def start_as_xavier(self, seed: int) -> None:
        """Glorot and Bengio's start, for each vocabulary's table and each dense layer."""
        with seeded(seed):
            for table in self.table.split(self.layout.sizes.tolist()):
                nn.init.xavier_normal_(table)
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.xavier_normal_(layer.weight)
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)

    def with_table(self, layout: Layout, table: Tensor) -> "ClickModel":
        """A copy whose table is this one."""
        model = ClickModel(layout, self.options, heads=self.heads).to(table.device)
        model.load_state_dict(self.state_dict() | {"table": table})
        return model

    def tensor(self, array: Array | None) -> Tensor:
        """The array on this model's device."""
        return on_device(array, self.table.device)
