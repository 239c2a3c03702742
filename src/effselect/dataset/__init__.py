"""Encoded rows, the layout of their ids, what is predicted for them, and maps to smaller tables."""

from effselect.dataset.dataset import Dataset
from effselect.dataset.layout import Field, Layout
from effselect.dataset.row_map import RowMap
from effselect.dataset.split import Batch, IdLists, Shard, Split
from effselect.dataset.task import Head, NumericHead, Targets, Task

__all__ = [
    "Batch",
    "Dataset",
    "Field",
    "Head",
    "IdLists",
    "Layout",
    "NumericHead",
    "RowMap",
    "Shard",
    "Split",
    "Targets",
    "Task",
]
