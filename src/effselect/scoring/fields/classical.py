"""Field importance from a random forest, XGBoost and recursive elimination, which are an optional extra.

An id's number means nothing to these models, so each cell is given as its value's click rate.
"""

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from effselect import progress, ranks
from effselect.dataset import Dataset
from effselect.scoring.baselines import click_counts
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.trainer import Trainer

MAX_ROWS = 200_000
MAX_CELLS = 8_000_000
FOLDS = 5
PRIOR_ROWS = 20
TREES = 100
FOREST_DEPTH, BOOSTING_DEPTH = 12, 4
MIN_LEAF_ROWS = 50
MAX_ELIMINATION_ROUNDS = 50
# Enough for all of XGBoost's advice on a missing OpenMP library.
MAX_CAUSE_CHARACTERS = 1500


class Sample(NamedTuple):
    rates: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def random_forest(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        TREES,
        max_depth=options.tree_depth or FOREST_DEPTH,
        min_samples_leaf=MIN_LEAF_ROWS,
        max_samples=0.5,
        n_jobs=torch.get_num_threads(),
        random_state=trainer.seed,
    )
    return _scores(dataset, trainer, lambda sample: forest.fit(*sample).feature_importances_)


def xgboost(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    parameters = {
        "n_estimators": TREES,
        "max_depth": options.tree_depth or BOOSTING_DEPTH,
        "learning_rate": 0.1,
        "importance_type": "total_gain",
        "n_jobs": torch.get_num_threads(),
        "random_state": trainer.seed,
    }
    return _scores(dataset, trainer, lambda sample: _boosted_importances(sample, parameters))


def _boosted_importances(sample: Sample, parameters: Mapping[str, object]) -> np.ndarray:
    """From a child process: on macOS, XGBoost and PyTorch each load an OpenMP library, and two can crash a process."""
    arrays = io.BytesIO()
    np.savez(arrays, rates=sample.rates, labels=sample.labels, weights=sample.weights)
    # The child finds packages where this process does, and with -P not among the script's neighbours.
    child = subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name("xgboost_process.py")), json.dumps(parameters)],
        input=arrays.getvalue(),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip()[-MAX_CAUSE_CHARACTERS:]
        raise ChildProcessError(f"XGBoost ended with status {child.returncode}: {cause or 'it was killed'}")
    return np.array(json.loads(child.stdout.splitlines()[-1]), np.float32)


def rfe(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    """On a linear regression, as in the paper. A field's importance is the number of rounds that it lasts."""
    from sklearn.feature_selection import RFE
    from sklearn.linear_model import LinearRegression

    def rounds_lasted(sample: Sample) -> np.ndarray:
        fields = sample.rates.shape[1]
        if fields == 1:
            return np.ones(1)
        scaled = (sample.rates - sample.rates.mean(0)) / np.maximum(sample.rates.std(0), 1e-6)
        elimination = RFE(LinearRegression(), n_features_to_select=1, step=-(-fields // MAX_ELIMINATION_ROUNDS))
        places = elimination.fit(scaled, sample.labels, sample_weight=sample.weights).ranking_
        return places.max() + 1 - places

    return _scores(dataset, trainer, rounds_lasted)


def held_out_rates(dataset: Dataset, seed: int) -> Sample:
    """For some training rows, each cell's rate without the row's own fold, so that no label predicts itself."""
    train, fields, random = dataset.train, len(dataset.layout.fields), np.random.default_rng(seed)
    rows = np.sort(random.choice(len(train), min(len(train), MAX_ROWS, MAX_CELLS // fields), replace=False))
    batch, labels, weights = train.fetched(rows), train.labels[rows], train.row_weights()[rows]
    folds, all_clicks = batch.per_occurrence(random.integers(FOLDS, size=len(rows))), click_counts(train)
    prior, rates = np.average(train.labels, weights=train.weights), np.empty(len(batch.ids))
    prior_weight = PRIOR_ROWS * train.row_weights().mean()
    for in_fold in (folds == fold for fold in range(FOLDS)):
        ids = batch.ids[in_fold]
        clicks, counts = (
            whole[ids] - np.bincount(ids, batch.per_occurrence(each)[in_fold])[ids]
            for whole, each in ((all_clicks, weights * labels), (dataset.counts, weights))
        )
        rates[in_fold] = (clicks + prior_weight * prior) / (counts + prior_weight)
    cells = rates if batch.cells is None or batch.shares is None else np.bincount(batch.cells, rates * batch.shares)
    return Sample(cells.reshape(len(rows), fields).astype(np.float32), labels, weights / weights.mean())


def _scores(dataset: Dataset, trainer: Trainer, importance: Callable[[Sample], np.ndarray]) -> Scores:
    with progress.task("Ranking fields"):
        sample = held_out_rates(dataset, trainer.seed)
        return Scores.of_fields(dataset.layout, ranks.on_first(lambda: importance(sample)), "importance")
