"""Prediction beside pandas and torch-rechub, and scoring a torch-rechub model beside Captum.

Run it in the environment that `make test-peers` sets up.
"""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from captum.attr import LayerIntegratedGradients
from harness import generated_file, print_machine, print_table
from torch_rechub.basic.features import SparseFeature
from torch_rechub.models.ranking import DCN

import effselect
from effselect.training.device import Device

BATCH_SIZE = 10_000
SCORED_ROWS = 100_000
POINTS = 5


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def pandas_batches(path, indexes, rows=None):
    frame = pd.read_csv(path, dtype=str, nrows=rows)
    columns = {name: torch.from_numpy(index.get_indexer(frame[name]) + 1) for name, index in indexes.items()}
    columns["click"] = torch.from_numpy(frame["click"].to_numpy(np.float32))
    return [
        {name: own[start : start + BATCH_SIZE] for name, own in columns.items()}
        for start in range(0, len(frame), BATCH_SIZE)
    ]


@torch.no_grad()
def peer_predictions(model, path, indexes):
    return torch.cat([model(batch) for batch in pandas_batches(path, indexes)])


def captum_scores(model, batches):
    """From a vector of zeros, which the OOV row is set to, summed by value. One layer covers all tables."""
    names = [feature.name for feature in model.features]
    # Captum needs a layer whose input is a tensor, and torch-rechub's takes a dict.
    layer = torch.nn.Identity()
    model.embedding.register_forward_hook(lambda _, __, vectors: layer(vectors))

    def losses(ids, labels):
        return torch.nn.functional.binary_cross_entropy(
            model(dict(zip(names, ids.T, strict=True))), labels, reduction="none"
        )

    gradients = LayerIntegratedGradients(losses, layer)
    scores = [torch.zeros(feature.vocab_size) for feature in model.features]
    for batch in batches:
        ids = torch.stack([batch[name] for name in names], 1)
        terms = gradients.attribute(
            ids,
            torch.zeros_like(ids),
            additional_forward_args=batch["click"],
            n_steps=POINTS,
            method="riemann_right",
            internal_batch_size=len(ids),
        )
        for own, column, term in zip(
            scores, ids.T, terms.detach().view(len(ids), len(names), -1).sum(2).T, strict=True
        ):
            own += torch.zeros_like(own).index_add_(0, column, term.float()).abs()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the generated rows")
    data = generated_file(parser.parse_args().work, 2_000_000)
    print_machine()
    run = effselect.select(data, label="click", keep="2%", epochs=1)
    indexes = {
        field.name: pd.Index(run.vocabulary.filter(field=field.name)["value"].to_list()) for field in run.layout.fields
    }
    features = [SparseFeature(name, len(index) + 1, embed_dim=8) for name, index in indexes.items()]
    model = DCN(features, n_cross_layers=3, mlp_params={"dims": [400, 400, 400]}).eval()
    for table in model.embedding.embed_dict.values():
        table.weight.data[0] = 0

    raw_rows = pd.read_csv(data, dtype=str, nrows=1000).to_dict("records")
    latency = statistics.median(timed(lambda row=row: run.predict(row))[1] for row in raw_rows)
    ours, peers = timed(lambda: run.predict(data))[1], math.inf
    for storage in ("pyarrow", "python"):  # the peer gets the faster of pandas' two kinds of strings
        with pd.option_context("mode.string_storage", storage):
            peers = min(peers, timed(lambda: peer_predictions(model, data, indexes))[1])
    rows = [["`predict`, one raw row (median)", f"{latency * 1000:.2f} ms", "", ""]]
    rows.append(
        [
            "`predict`, 2 million rows of CSV",
            f"{ours:.1f} s",
            f"pandas and torch-rechub, {peers:.1f} s",
            f"{peers / ours:.1f}x",
        ]
    )

    if Device.choose("cpu").bf16:
        rough = timed(lambda: effselect.load(run, precision="bf16").predict(data))[1]
        rows.append(["The same with `--precision bf16`", f"{rough:.1f} s", "", f"{peers / rough:.1f}x"])

    batches = pandas_batches(data, indexes, SCORED_ROWS)

    def our_scores():
        return effselect.score_model(
            model,
            batches,
            lambda own, batch: (own(batch), batch["click"]),
            output="probability",
            method="effselect-zero",
        )

    ours, peers = timed(our_scores)[1], timed(lambda: captum_scores(model, batches))[1]
    rows.append(
        [f"`score_model`, {SCORED_ROWS:,} rows", f"{ours:.1f} s", f"Captum, {peers:.1f} s", f"{peers / ours:.1f}x"]
    )
    print_table(["", "effselect", "Peer", "Ratio"], *rows)
    with tempfile.TemporaryDirectory() as folder:
        print(effselect.export(run, to="vocabulary", int8=True, out=Path(folder, "int8")).record["summary"])


if __name__ == "__main__":
    main()
