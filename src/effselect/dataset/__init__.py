"""Encoded rows, the layout of their ids, and re-encoding under a smaller vocabulary."""

from effselect.dataset.dataset import Dataset
from effselect.dataset.layout import Field, Layout
from effselect.dataset.plan import Plan
from effselect.dataset.split import Batch, IdLists, Shard, Split

__all__ = ["Batch", "Dataset", "Field", "IdLists", "Layout", "Plan", "Shard", "Split"]
