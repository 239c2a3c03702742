"""The backbones by name."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import nn

from effselect.models.dcn import DCN
from effselect.models.dcn_v2 import DCNv2
from effselect.models.masknet import MaskNet, ParallelMaskNet
from effselect.models.pairs import FieldPairs
from effselect.models.wide import DeepFM, WideAndDeep


class Backbone(NamedTuple):
    build: Callable[[int, int, Sequence[int], int], nn.Module]
    """From (fields, dim, hidden, heads), a module that maps `[batch, fields, columns]` to `[batch, heads]`."""
    wide: bool = False
    """Whether a last column, after the `dim` of the embedding, holds each value's wide weight."""


BACKBONES = {
    "dcn": Backbone(DCN),
    "dcn-v2": Backbone(DCNv2),
    "masknet": Backbone(MaskNet),
    "masknet-parallel": Backbone(ParallelMaskNet),
    "deepfm": Backbone(DeepFM, wide=True),
    "wide-deep": Backbone(WideAndDeep, wide=True),
    "field-pairs": Backbone(FieldPairs),
}
