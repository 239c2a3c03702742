"""What each rank runs in test_ranks.py: `rank.py CASES OUT`. Each case's findings go to a file per rank."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from effselect import EffselectError, ranks
from effselect.learners.protocol import baseline_of
from effselect.reading.options import DataOptions
from effselect.reading.read import read, rows_digest
from effselect.reading.scanning import input_sharding
from effselect.runs.values import candidate_values
from effselect.scoring.featis import featis
from effselect.scoring.methods import score
from effselect.scoring.options import ScoringOptions
from effselect.scoring.paper import warmup_rows
from effselect.training.id_dropout import IdDropout

sys.path.append(str(Path(__file__).parents[1]))
from planted import cells_of, learner_of, quick_trainer


def findings(data, options):
    try:
        dataset = read(data, DataOptions(**options))
    except EffselectError as error:
        return {"error": str(error)}
    splits, trainer = (dataset.train, dataset.valid, dataset.test), quick_trainer(epochs=1, batch_size=200)
    model = trainer.build(dataset.layout)
    model.table.mul_(30)
    exact = {
        "values": candidate_values(dataset).rows(),
        "occurrences": dataset.occurrences.tolist(),
        "recounted": dataset.with_training_rows(dataset.train).occurrences.tolist(),
        "schema": (dataset.folder / "schema.json").read_text(),
        "digests": [dataset.fingerprint, rows_digest(dataset)],
        "cells": [cells_of(split.fetched(np.arange(len(split)))) for split in splits],
        "labels": [split.labels.tolist() for split in splits],
        "mfcs": warmup_rows(dataset, 50, ScoringOptions(warmup_share=0.2), 0).tolist(),
    }
    learner = learner_of(model, dataset, batch_rows=64)
    close = {
        "counts": dataset.counts,
        "featis": featis(learner, dataset.valid, baseline_of(learner, np.ones(len(model.table))), ScoringOptions())[
            :, 0
        ],
        "trained": torch.cat([own.flatten() for own in trainer.fit(dataset).model.state_dict().values()]),
        **{
            method: score(dataset, ScoringOptions(method=method), trainer).values
            for method in ("mutual-information", "rfe")
        },
    }
    if "is_sorted" in data:
        close = {
            "pfi": score(dataset, ScoringOptions(method="pfi"), trainer).values.round(2),
            "trained": close["trained"],
        }
    if (groups := dataset.test.groups) is not None:
        exact["groups"] = (groups[:, None] == groups[:20]).tolist()
    held = len(dataset.train.held_among(np.arange(len(dataset.train))))
    return {"exact": exact, "close": {name: own.tolist() for name, own in close.items()}, "held": held}


if __name__ == "__main__":
    input_sharding.MIN_DIVIDED_BYTES = 5000
    IdDropout.apply = lambda *_: None  # each rank draws its own
    with ranks.joined():
        found = {name: findings(*case) for name, case in json.loads(Path(sys.argv[1]).read_text()).items()}
        Path(sys.argv[2], f"{ranks.own()}.json").write_text(json.dumps(found))
