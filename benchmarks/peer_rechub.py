"""Read three CSV files and train a DCN for one epoch with torch-rechub; print the figures as JSON.

`speed.py` runs this in an environment that has torch-rechub. Encoding is pandas and LabelEncoder, as in
that project's examples. Batches are sliced whole, which is faster than its own per-row loader.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import LabelEncoder
from torch_rechub.basic.features import SparseFeature
from torch_rechub.models.ranking import DCN
from torch_rechub.trainers import CTRTrainer

BATCH_SIZE = 10_000


def read(paths):
    parts = [pd.read_csv(path, dtype=str) for path in paths]
    train_rows, test_rows = len(parts[0]), len(parts[2])
    frame = pd.concat(parts, ignore_index=True)
    del parts
    labels = torch.from_numpy(frame.pop("click").to_numpy(np.float32))
    columns = {}
    for name in list(frame.columns):
        ids = LabelEncoder().fit_transform(frame.pop(name).fillna(""))
        # The same table as effselect's: values seen twice in training, and one row for the rest.
        frequent = np.bincount(ids[:train_rows], minlength=ids.max() + 1) >= 2
        columns[name] = torch.from_numpy((np.cumsum(frequent) * frequent)[ids])
    return columns, labels, train_rows, test_rows


def batches(columns, labels, rows):
    for part in rows.split(BATCH_SIZE):
        yield {name: ids[part] for name, ids in columns.items()}, labels[part]


def main():
    torch.manual_seed(0)
    started = time.perf_counter()
    columns, labels, train_rows, test_rows = read(sys.argv[1:4])
    read_seconds = time.perf_counter() - started

    features = [SparseFeature(name, int(ids.max()) + 1, embed_dim=8) for name, ids in columns.items()]
    trainer = CTRTrainer(DCN(features, n_cross_layers=3, mlp_params={"dims": [400, 400, 400]}))
    started = time.perf_counter()
    trainer.train_one_epoch(batches(columns, labels, torch.randperm(train_rows)))
    epoch_seconds = time.perf_counter() - started

    test = torch.arange(len(labels) - test_rows, len(labels))
    auc = trainer.evaluate(trainer.model, batches(columns, labels, test))
    print("\n" + json.dumps({"read": read_seconds, "epoch": epoch_seconds, "auc": auc}))


if __name__ == "__main__":
    main()
