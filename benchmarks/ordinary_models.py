"""Models as a team would have them, trained with no thought of compression. It needs torch-rechub.

Every field has a table of 32 columns, with a row for every id of the training rows and one, row 0, for unknown ids.
Rows are split 80/10/10 at random. Training is plain dense Adam, and the epoch with the best validation AUC is kept.
"""

import copy
import json
import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN, DeepFM

Batch = tuple[dict[str, Tensor], Tensor]


class Recipe(NamedTuple):
    batch_size: int
    most_epochs: int
    learning_rates: dict[str, float]
    """By kind of model; chosen by the validation AUC of seed 0."""


RECIPES = {
    "criteo": Recipe(1024, 10, {"deepfm": 1e-3, "two_tower": 3e-3}),
    "kuairand": Recipe(1024, 10, {"deepfm": 3e-4, "two_tower": 1e-3, "din": 1e-3}),
    "bookcrossing": Recipe(4096, 10, {"deepfm": 1e-3, "two_tower": 1e-3}),
    "movielens": Recipe(16_384, 1, {"deepfm": 1e-3, "two_tower": 1e-3}),
}
COLUMNS, HIDDEN, HISTORY = 32, [128, 64], 10
MOST_TEST_ROWS = 300_000
KUAIRAND_USER = (
    "user_id tab user_active_degree is_live_streamer is_video_author follow_user_num_range fans_user_num_range "
    "friend_user_num_range register_days_range " + " ".join(f"onehot_feat{n}" for n in range(18))
)
KUAIRAND_VIDEO = "video_id author_id music_id music_type video_type upload_type tag"


class Ordinary(NamedTuple):
    model: nn.Module
    forward: Callable[[nn.Module, Batch], tuple[Tensor, Tensor]]
    output: str
    train: list[Batch]
    valid: list[Batch]
    test: list[Batch]
    """At most `MOST_TEST_ROWS` rows."""
    epoch_seconds: float
    """When it was trained; `time_epoch` measures it now."""
    learning_rate: float


class TwoTower(nn.Module):
    """The product of a user's and an item's vector, plus a bias from each tower, as a logit."""

    def __init__(self, rows: dict[str, int], sides: list[list[str]]):
        super().__init__()
        self.sides, self.towers = sides, nn.ModuleList()
        self.tables = nn.ModuleDict({name: nn.Embedding(count, COLUMNS) for name, count in rows.items()})
        for table in self.tables.values():
            nn.init.normal_(table.weight, std=0.01)
        for fields in sides:
            sizes = pairwise([COLUMNS * len(fields), HIDDEN[-1]])
            hidden = (layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU()))
            self.towers.append(nn.Sequential(*hidden, nn.Linear(HIDDEN[-1], COLUMNS + 1)))

    def forward(self, ids: dict[str, Tensor]) -> Tensor:
        user, item = (
            tower(torch.cat([self.tables[name](ids[name]) for name in fields], dim=1))
            for tower, fields in zip(self.towers, self.sides, strict=True)
        )
        return (user[:, 1:] * item[:, 1:]).sum(dim=1) + user[:, 0] + item[:, 0]


def forward(model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    return model(batch[0]), batch[1]


def read_set(name: str, samples: Path, larger: Path) -> tuple[pl.DataFrame, list[list[str]]]:
    """The rows with a `label`, and the user's and the item's fields. Criteo's are anonymous, so they alternate."""
    if name == "criteo":
        counts, hashes = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
        schema = dict.fromkeys(["label", *counts], pl.Int64) | dict.fromkeys(hashes, pl.String)
        rows = pl.read_csv(samples / "criteo/train.txt", separator="\t", has_header=False, schema=schema)
        bins = (pl.when(pl.col(c) > 2).then((pl.col(c).log() ** 2).floor()).otherwise(c) for c in counts)
        return rows.with_columns(bins), [(counts + hashes)[::2], (counts + hashes)[1::2]]
    if name == "kuairand":
        rows = pl.read_parquet(samples / "larger/kuairand.parquet")
        rows = rows.with_columns(label="is_click", duration=(4 * pl.col("duration_ms").log1p()).floor())
        return rows, [KUAIRAND_USER.split(), [*KUAIRAND_VIDEO.split(), "duration"]]
    if name == "bookcrossing":
        rows = pl.read_parquet(larger / "bookcrossing.parquet")
        return rows.with_columns(label=pl.col("rating") > 0), [["user_id"], ["isbn"]]
    rows = pl.read_parquet(larger / "movielens_latest.parquet", columns=["userId", "movieId", "rating"])
    return rows.with_columns(label=pl.col("rating") >= 4), [["userId"], ["movieId"]]


def encoded(values: pl.Series, train_rows: int) -> Tensor:
    """Ids from 1 in the sorted order of the values that the first `train_rows` hold, and 0 for the others."""
    ranks = values.rank("dense").fill_null(0).to_numpy()
    is_known = np.bincount(ranks[:train_rows], minlength=ranks.max() + 1) > 0
    return torch.from_numpy((np.cumsum(is_known) * is_known)[ranks])


def earlier_clicks(rows: pl.DataFrame, videos: Tensor, train_rows: int, padding: int) -> Tensor:
    """The user's latest clicked videos before each row. Only training rows count, so no held-out label is an input."""
    rows = rows.select("user_id", "time_ms", "label", video=videos.numpy()).with_row_index()
    clicks = rows[:train_rows].filter(pl.col("label") == 1)
    pairs = rows.join(clicks, on="user_id", suffix="_click").filter(pl.col("time_ms_click") < pl.col("time_ms"))
    pairs = pairs.sort("time_ms_click", "index_click", descending=True)
    pairs = pairs.with_columns(place=pl.int_range(pl.len()).over("index")).filter(pl.col("place") < HISTORY)
    history = np.full((len(rows), HISTORY), padding)
    history[pairs["index"], pairs["place"]] = pairs["video_click"]
    return torch.from_numpy(history)


def new_model(kind: str, rows: dict[str, int], sides: list[list[str]]) -> nn.Module:
    if kind == "two_tower":
        return TwoTower(rows, sides)
    features = {name: SparseFeature(name, count, COLUMNS) for name, count in rows.items()}
    if kind == "deepfm":
        return DeepFM(list(features.values()), list(features.values()), {"dims": HIDDEN})
    padding = rows["video_id"]
    del features["video_id"]
    video = SparseFeature("video_id", padding + 1, COLUMNS, padding_idx=padding)
    history = SequenceFeature("history", padding + 1, COLUMNS, "concat", shared_with="video_id", padding_idx=padding)
    return DIN(list(features.values()), [history], [video], {"dims": HIDDEN}, {"dims": [36]})


def batches_of(ids: dict[str, Tensor], labels: Tensor, parts: Iterable[Tensor | slice]) -> list[Batch]:
    return [({name: column[part] for name, column in ids.items()}, labels[part]) for part in parts]


@torch.no_grad()
def auc(model: nn.Module, batches: list[Batch]) -> float:
    model.eval()
    predictions, labels = zip(*(forward(model, batch) for batch in batches), strict=True)
    scores, is_positive = torch.cat(predictions).numpy(), torch.cat(labels).numpy() == 1
    # Several times faster than scikit-learn's, which matters to the rivals' search.
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    return float(np.mean([negatives.searchsorted(positives, side) for side in ("left", "right")]) / len(negatives))


def train_on(model: nn.Module, optimizer: torch.optim.Optimizer, batches: list[Batch], output: str) -> float:
    """A step for each batch. Returns the seconds taken."""
    loss = functional.binary_cross_entropy_with_logits if output == "logit" else functional.binary_cross_entropy
    started = time.perf_counter()
    model.train()
    for batch in batches:
        optimizer.zero_grad()
        loss(*forward(model, batch)).backward()
        optimizer.step()
    return time.perf_counter() - started


def time_epoch(run: Ordinary, steps: int = 50) -> float:
    """The seconds that an epoch takes now, from `steps` steps of a copy, after two that allocate Adam's state."""
    model, timed = copy.deepcopy(run.model), run.train[2 : 2 + steps]
    optimizer = torch.optim.Adam(model.parameters(), run.learning_rate, fused=True)
    train_on(model, optimizer, run.train[:2], run.output)
    return train_on(model, optimizer, timed, run.output) * len(run.train) / len(timed)


def ordinary_model(name: str, kind: str, seed: int, work: Path, samples: Path, larger: Path) -> Ordinary:
    """The trained model, in evaluation mode, and its batches. It is trained once, and then loaded from `work`."""
    recipe, (rows, sides) = RECIPES[name], read_set(name, samples, larger)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    train_end, valid_end, size = len(rows) * 8 // 10, len(rows) * 9 // 10, recipe.batch_size
    ids = {field: encoded(rows[field], train_end) for fields in sides for field in fields}
    labels = rows["label"].cast(pl.Float32).to_torch()
    table_rows = {field: int(column.max()) + 1 for field, column in ids.items()}
    if kind == "din":
        ids["history"] = earlier_clicks(rows, ids["video_id"], train_end, padding=table_rows["video_id"])
    train, valid, test = (
        batches_of(ids, labels, (slice(first, min(first + size, end)) for first in range(start, end, size)))
        for start, end in pairwise([0, train_end, valid_end, min(len(rows), valid_end + MOST_TEST_ROWS)])
    )
    torch.manual_seed(seed)
    model, output = new_model(kind, table_rows, sides), "logit" if kind == "two_tower" else "probability"
    weights, record = (work / f"{name}-{kind}-{seed}{ending}" for ending in (".pt", "-training.json"))
    if not record.exists():
        work.mkdir(parents=True, exist_ok=True)
        optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rates[kind], fused=True)
        aucs, seconds = [], []
        for epoch in range(recipe.most_epochs):
            shuffled = batches_of(ids, labels, torch.randperm(train_end).split(size)) if epoch else train
            seconds.append(train_on(model, optimizer, shuffled, output))
            aucs.append(auc(model, valid))
            if aucs[-1] < max(aucs):
                break
            torch.save(model.state_dict(), weights)
        record.write_text(json.dumps({"valid_aucs": aucs, "epoch_seconds": min(seconds)}))
    model.load_state_dict(torch.load(weights))
    epoch_seconds = json.loads(record.read_text())["epoch_seconds"]
    return Ordinary(model.eval(), forward, output, train, valid, test, epoch_seconds, recipe.learning_rates[kind])
