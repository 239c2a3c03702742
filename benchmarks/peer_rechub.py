"""`peer_rechub.py HIDDEN TRAIN VALID TEST MODEL:PRECISION...`: one epoch of each with torch-rechub, printed as JSON.

It runs in an environment that has torch-rechub. Encoding is pandas and LabelEncoder, as in
that project's examples. Batches are sliced whole, which is faster than its own per-row loader.
"""

import json
import sys
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import LabelEncoder
from torch import nn
from torch_rechub.basic.features import SparseFeature
from torch_rechub.basic.layers import EmbeddingLayer
from torch_rechub.models.ranking import DCN, DeepFM
from torch_rechub.trainers import CTRTrainer

# The peer reads faster, and in less memory, than with Arrow's strings.
pd.options.mode.string_storage = "python"
BATCH_SIZE = 10_000
HIDDEN = json.loads(f"[{sys.argv[1]}]")


class MaskNet(nn.Module):
    """torch-rechub has none, so this is the serial one in plain PyTorch, on that library's embedding layer."""

    def __init__(self, features):
        super().__init__()
        self.features, self.embedding, width = features, EmbeddingLayer(features), 8 * len(features)
        self.norm, self.head, sizes = nn.LayerNorm(8), nn.Linear(HIDDEN[-1], 1), list(pairwise([width, *HIDDEN]))
        self.masks = nn.ModuleList(nn.Sequential(nn.Linear(width, n), nn.ReLU(), nn.Linear(n, n)) for n, _ in sizes)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(n, m, False), nn.LayerNorm(m), nn.ReLU()) for n, m in sizes)

    def forward(self, batch):
        vectors = self.embedding(batch, self.features)
        state = self.norm(vectors).flatten(1)
        for mask, block in zip(self.masks, self.blocks, strict=True):
            state = block(mask(vectors.flatten(1)) * state)
        return self.head(state)[:, 0].sigmoid()


class InBf16(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        with torch.autocast("cpu", torch.bfloat16):
            return self.model(batch).float()


MODELS = {
    "dcn": lambda features: DCN(features, n_cross_layers=3, mlp_params={"dims": HIDDEN}),
    "deepfm": lambda features: DeepFM(features, features, {"dims": HIDDEN}),
    "masknet": MaskNet,
}


def read(paths):
    parts = [pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path, dtype=str) for path in paths]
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
    columns, labels, train_rows, test_rows = read(sys.argv[2:5])
    figures, test = {"read": time.perf_counter() - started}, torch.arange(len(labels) - test_rows, len(labels))
    for variant in sys.argv[5:]:
        name, precision = variant.split(":")
        model = MODELS[name]([SparseFeature(field, int(ids.max()) + 1, embed_dim=8) for field, ids in columns.items()])
        trainer = CTRTrainer(InBf16(model) if precision == "bf16" else model)
        started = time.perf_counter()
        trainer.train_one_epoch(batches(columns, labels, torch.randperm(train_rows)))
        seconds = time.perf_counter() - started
        figures[variant] = {"epoch": seconds, "auc": trainer.evaluate(trainer.model, batches(columns, labels, test))}
    print("\n" + json.dumps(figures))


if __name__ == "__main__":
    main()
