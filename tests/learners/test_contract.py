"""What scoring and selection rely on, checked alike for the built-in model and a user's."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import main_effects, quick_trainer, whole
from torch import nn

from effselect.dataset import RowMap
from effselect.dataset.task import ONE_LABEL
from effselect.learners.built_in import BuiltInLearner
from effselect.learners.module.embedding_hooks import HookedModel
from effselect.learners.module.learner import ModuleLearner
from effselect.learners.module.table_usage import TableUsage
from effselect.learners.protocol import baseline_of
from effselect.scoring.featis import featis
from effselect.scoring.loss_terms import loss_terms
from effselect.scoring.options import ScoringOptions
from effselect.training.hooks import Schedule

DATASET = main_effects(8000, (20, 20), (1.0, 0.5))[0]


class Twin(nn.Module):
    """The built-in model as a user might have written it: a table per field, without OOV rows."""

    def __init__(self, model):
        super().__init__()
        rows = model.table.split([21, 21])
        self.tables = nn.ModuleList(nn.Embedding.from_pretrained(table[1:].clone()) for table in rows)
        self.backbone, self.calibration = model.backbone, model.calibration

    def forward(self, ids):
        vectors = torch.stack([table(column) for table, column in zip(self.tables, ids.T, strict=True)], 1)
        return self.backbone(vectors).flatten() * self.calibration[0] + self.calibration[1]


def batches_of(split):
    ids = torch.tensor(whole(split).single_ids(2) - split.layout.starts - 1)
    return list(zip(ids.split(200), torch.tensor(split.labels).split(200), strict=True))


@pytest.fixture(scope="module")
def pair():
    built_in = replace(BuiltInLearner.trained(DATASET, quick_trainer(epochs=3), "model"), batch_rows=200)
    twin, batches = Twin(built_in.model), batches_of(DATASET.train)
    hooked = HookedModel(twin, lambda model, batch: (model(batch[0]), batch[1]), "logit")
    module = ModuleLearner(hooked, TableUsage(hooked, batches, keep_rows=False).ids, ONE_LABEL)
    return (built_in, DATASET.train), (module, batches), twin


def smaller(learner):
    kept = learner.layout.value_mask() & (np.arange(42) % 3 > 0)
    return learner.under(RowMap.keeping(learner.layout, kept), DATASET.counts)


def reversed_columns(learner):
    return learner.with_vectors([table.weights[table.rows].flip(1) for table in learner.tables()])


MEASURES = {
    "predictions": lambda learner, rows, _: learner.predict(rows).outputs,
    "predictions under a map": lambda learner, rows, _: smaller(learner).predict(rows).outputs,
    "predictions with other vectors": lambda learner, rows, _: reversed_columns(learner).predict(rows).outputs,
    "featis": lambda learner, rows, baseline: featis(learner, rows, baseline, ScoringOptions()),
    "slopes": lambda learner, rows, baseline: loss_terms(learner, rows, baseline)[0].residual_change,
    "squared changes": lambda learner, rows, baseline: loss_terms(learner, rows, baseline)[0].squared_change,
}


@pytest.mark.parametrize("measure", MEASURES)
def test_one_model_measures_the_same_as_either_kind(pair, measure):
    ours, theirs = (
        MEASURES[measure](learner, rows, baseline_of(learner, DATASET.counts)) for learner, rows in pair[:2]
    )
    assert np.abs(ours).max() > 0
    np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(ours).max())


@pytest.mark.parametrize("kind", [0, 1], ids=["built-in", "module"])
def test_tuning_moves_a_copy_towards_its_targets_and_spares_the_original(pair, kind):
    learner, rows = pair[kind]
    before = learner.predict(rows)
    opposite = replace(before.targets, values=1 - before.targets.expected(before.outputs).astype(np.float32))
    tuned = smaller(learner).tuned(rows, opposite, Schedule(epochs=3, early_stopping=False))
    assert tuned.predict(rows).only.auc() < 0.4
    np.testing.assert_array_equal(learner.predict(rows).outputs, before.outputs)


def test_a_learners_module_predicts_as_the_learner_does(pair):
    _, (learner, batches), twin = pair
    tuned = smaller(learner).tuned(batches, learner.predict(batches).targets, Schedule(epochs=0.5))
    module = tuned.module(twin)
    outputs = torch.cat([module(ids) for ids, _ in batches]).detach()
    np.testing.assert_allclose(outputs, tuned.predict(batches).outputs[:, 0], atol=1e-6)
