"""Training rows per second on a GPU, beside a plain loop with a table per field and dense Adam. Needs no Polars."""

import argparse
import time

import numpy as np
import torch
from torch import nn

from effselect.dataset import Dataset, Field, Layout, Shard, Split
from effselect.training.device import Device
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trainer

SIZES = (*[60] * 13, *[20] * 9, *[3000] * 11, *[105_000] * 6)
DIM, WIDTH, BATCH_SIZE = 8, 400, 10_000


class PlainDCN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = len(SIZES) * DIM
        self.tables = nn.ModuleList(nn.Embedding(size + 1, DIM) for size in SIZES)
        self.cross = nn.ModuleList(nn.Linear(width, 1, bias=False) for _ in range(3))
        self.biases = nn.Parameter(torch.zeros(3, width))
        layers = (nn.Linear(inputs, WIDTH) for inputs in (width, WIDTH, WIDTH))
        self.deep = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))
        self.head = nn.Linear(width + WIDTH, 1)

    def forward(self, codes):
        x = x0 = torch.cat([table(column) for table, column in zip(self.tables, codes.T, strict=True)], 1)
        for layer, bias in zip(self.cross, self.biases, strict=True):
            x = x + x0 * layer(x) + bias
        return self.head(torch.cat([x, self.deep(x0)], 1))[:, 0]


def plain_rate(codes, labels, device: Device) -> float:
    model = PlainDCN().to(device.place)
    adam = torch.optim.Adam(model.parameters())
    codes, labels = torch.from_numpy(codes).to(device.place), torch.from_numpy(labels).float().to(device.place)
    for _ in range(2):  # the first epoch warms up
        started = time.perf_counter()
        for rows in torch.randperm(len(codes), device=device.place).split(BATCH_SIZE):
            adam.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(codes[rows]), labels[rows]).backward()
            adam.step()
        device.wait()
    return len(codes) / (time.perf_counter() - started)


def our_rate(codes, labels, device: Device) -> float:
    names = tuple(map(str, range(len(SIZES))))
    layout = Layout(tuple(map(Field, names, range(len(names)))), names, SIZES, (0,) * len(SIZES))
    train = Split(layout, (Shard((codes + layout.starts).astype(np.int32), labels=labels),))
    valid, blank = train.subset(np.arange(BATCH_SIZE)), np.zeros(layout.table_rows)
    dataset = Dataset(train, valid, valid, blank, blank, blank).with_training_rows(train)
    trainer = Trainer(options=TrainingOptions(batch_size=BATCH_SIZE, epochs=1), device=device)
    trainer.fit(dataset)
    return trainer.fit(dataset).history.rows_per_second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=8_000_000)
    arguments = parser.parse_args()
    device, random = Device.choose(arguments.device), np.random.default_rng(0)
    codes = np.column_stack([(size ** random.random(arguments.rows)).astype(np.int32) for size in SIZES])
    labels = (random.random(arguments.rows) < 0.15 + 0.2 * (codes[:, 0] % 2)).astype(np.uint8)
    ours, plain = our_rate(codes, labels, device), plain_rate(codes, labels, device)
    name = torch.cuda.get_device_name(device.place) if device.place.type == "cuda" else "the processor"
    print(f"On {name}: {ours:,.0f} rows per second against {plain:,.0f}, {ours / plain:.1f}x.")


if __name__ == "__main__":
    main()
