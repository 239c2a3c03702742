"""Seeded starting weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import nn

if TYPE_CHECKING:
    from effselect.models.click_model import ClickModel


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw weights from this seed, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def start_as_xavier(model: "ClickModel", seed: int) -> None:
    """Glorot and Bengio's start, for each vocabulary's table and each dense layer."""
    with seeded(seed):
        for table in model.table.split(model.layout.sizes.tolist()):
            nn.init.xavier_normal_(table)
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
