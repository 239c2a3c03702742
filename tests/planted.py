"""Small datasets with known causes, and helpers for the tests that use them."""

import subprocess
import sys

import numpy as np
import polars as pl

from effselect.dataset import Dataset, Field, IdLists, Layout, RowMap, Shard, Split
from effselect.learners.built_in import BuiltInLearner
from effselect.models.options import ModelOptions
from effselect.reading.generated import ClickGenerator, GeneratedField
from effselect.training.device import Device
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trainer

CPU = Device.choose("cpu", "fp32")
QUICK = {"label": "click", "hidden": [16], "epochs": 3}
TARGETS = QUICK | {"label": "click,bought", "regression": "seconds", "ignore": "liked"}
GENERATOR = ClickGenerator(
    (
        GeneratedField("item", 300, effect=1.0),
        GeneratedField("site", 10, effect=0.5),
        GeneratedField("noise", 600, 0.5),
    ),
    intercept=-0.5,
)


def clicks(rows=4000):
    return GENERATOR.frame(rows)


def outcomes(rows=4000):
    """Clicks with `bought`, which is known only after a click, `liked`, and `seconds`, far from 0 and 1."""
    frame, random = clicks(rows), np.random.default_rng(0)
    item, site = (frame[name].rank("dense").to_numpy() for name in ("item", "site"))
    by_item, by_site = random.normal(size=item.max() + 1)[item], random.normal(size=site.max() + 1)[site]
    return frame.with_columns(
        bought=pl.when(pl.col("click") == 1).then(pl.Series(random.logistic(size=rows) < 2 * by_site).cast(pl.Int8)),
        liked=(random.logistic(size=rows) < by_item - 1).astype(np.int8),
        seconds=5000 + 300 * by_site + 250 * random.normal(size=rows),
    )


def with_history(frame):
    """Adds a list of items: one, two or three per row."""
    items = frame["item"].to_list()
    return frame.with_columns(history=pl.Series([items[max(n - 1 - n % 3, 0) : n] for n in range(len(items))]))


def quick_trainer(seed=0, model="dcn", **options):
    return Trainer(ModelOptions(model=model, hidden=(32,)), TrainingOptions(**options), CPU, seed)


def learner_of(model, dataset, **options):
    return BuiltInLearner(model, RowMap.full(dataset.layout), dataset, quick_trainer(), **options)


def from_codes(codes, labels, weights=None):
    """A dataset whose field f takes the values `codes[:, f]`, numbered from 0, split 80/10/10 in order."""
    names = tuple(f"f{n}" for n in range(codes.shape[1]))
    values = tuple((codes.max(0) + 1).tolist())
    layout = Layout(tuple(map(Field, names, range(len(names)))), names, values, (0,) * len(names))
    ids = (codes + layout.starts + 1).astype(np.int32)
    parts = np.split(np.arange(len(ids)), [len(ids) * 8 // 10, len(ids) * 9 // 10])
    shards = (
        Shard(ids[rows], (), labels[rows].astype(np.uint8), None if weights is None else weights[rows].astype("f4"))
        for rows in parts
    )
    return _counted(layout, shards)


def main_effects(rows=6000, sizes=(20, 20), spreads=(1.0, 0.0), seed=0):
    """A dataset with additive effects, and those effects by field."""
    random = np.random.default_rng(seed)
    codes = random.integers(0, sizes, (rows, len(sizes)))
    effects = [random.normal(0, spread, size) for size, spread in zip(sizes, spreads, strict=True)]
    logits = sum(effect[column] for effect, column in zip(effects, codes.T, strict=True))
    return from_codes(codes, random.logistic(size=rows) < logits), effects


def mixed(seed=0, rows=60, shards=1):
    """Two fields on one vocabulary, one of them lists; a third field; unknown values; weights."""
    random = np.random.default_rng(seed)
    fields = (Field("history", 0, multi_valued=True), Field("item", 0), Field("site", 1))
    layout = Layout(fields, ("item", "site"), (7, 4), (0, 0))

    def draw(vocabulary, count):
        ids = layout.starts[vocabulary] + random.integers(1, layout.sizes[vocabulary], count)
        return np.where(random.random(count) < 0.2, ~random.integers(0, 2**31, count), ids).astype(np.int32)

    def shard():
        offsets = np.append(0, random.integers(1, 4, rows).cumsum())
        singles = np.column_stack([draw(0, rows), draw(1, rows)])
        labels = random.permutation(rows) % 2
        weights = random.uniform(0.5, 2, rows).astype(np.float32)
        return Shard(singles, (IdLists(offsets, draw(0, offsets[-1])),), labels.astype(np.uint8), weights)

    return _counted(layout, *([shard() for _ in range(3)] for _ in range(shards)))


def cells_of(batch):
    """`cells[row][field]` is the list of ids there."""
    cells = [[[] for _ in range(batch.fields)] for _ in range(len(batch))]
    for place, own in enumerate(batch.ids.tolist()):
        row, field = divmod(place if batch.cells is None else batch.cells[place], batch.fields)
        cells[row][field].append(own)
    return cells


def whole(split):
    return split.batch(np.arange(len(split)))


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "effselect", *map(str, arguments)], capture_output=True, text=True, **options
    )


def _counted(layout, *shard_triples):
    splits = [Split(layout, shards) for shards in zip(*shard_triples, strict=True)]
    hashes = np.random.default_rng(0).integers(0, 2**31, layout.table_rows).astype(np.int32) * layout.value_mask()
    return Dataset(*splits, None, None, hashes).with_training_rows(splits[0])
