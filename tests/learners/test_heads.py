"""A user's model with several heads, numbers among them, and with weights."""

import numpy as np
import pytest
import torch
from torch import nn

import effselect
from effselect import InputError

FIELDS = ("for_click", "for_conversion", "for_time", "noise")
METHODS = ["gain", "effselect"]


class Truth(nn.Module):
    """Each head follows one table. The time is in milliseconds."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tables = nn.ModuleDict({name: nn.Embedding(20, 1) for name in FIELDS})

    def forward(self, ids):
        click, conversion, time, noise = (self.tables[name](ids[:, n])[:, 0] for n, name in enumerate(FIELDS))
        return torch.stack([click + noise / 100, conversion - 2, 30_000 + 5000 * time], 1)


MODEL = Truth()
IDS = torch.randint(20, (8000, 4))
TRUE = MODEL(IDS).detach()
LABELS = torch.column_stack([TRUE[:, :2].sigmoid().bernoulli(), TRUE[:, 2] + 5000 * torch.randn(8000)])
LABELS[LABELS[:, 0] == 0, 1] = torch.nan
BATCHES = list(zip(IDS.split(1000), LABELS.split(1000), strict=True))


def stacked(model, batch):
    return model(batch[0]), batch[1]


def totals(forward, method, batches=BATCHES):
    scores = effselect.score_model(MODEL, batches, forward, method=method)
    return np.array([scores[f"tables.{name}"].sum() for name in FIELDS])


@pytest.mark.parametrize("method", METHODS)
def test_every_head_speaks_for_its_table_whatever_its_units(method):
    *useful, noise = totals(stacked, method)
    assert min(useful) > 10 * noise
    assert max(useful) < 10 * min(useful)


@pytest.mark.parametrize("method", METHODS)
def test_dicts_score_as_columns_do(method):
    def by_name(model, batch):
        predictions, labels = (dict(zip("abc", part.T, strict=True)) for part in stacked(model, batch))
        return predictions, dict(reversed(labels.items()))

    np.testing.assert_allclose(totals(by_name, method), totals(stacked, method))


def test_a_weight_counts_as_so_many_copies_of_the_row():
    copies = IDS[:, 3] % 3
    weighted = totals(lambda model, batch: (*stacked(model, batch), copies), "effselect", [(IDS, LABELS)])
    repeated = totals(stacked, "effselect", [(IDS.repeat_interleave(copies, 0), LABELS.repeat_interleave(copies, 0))])
    np.testing.assert_allclose(weighted, repeated, rtol=1e-3)


def test_gain_ignores_rows_without_weight():
    def muted(model, batch):
        return model(batch[0])[:, 0], batch[1][:, 0], batch[0][:, 0] < 10

    scores = effselect.score_model(MODEL, BATCHES, muted)["tables.for_click"]
    assert scores[:10].sum() > 0
    assert not scores[10:].any()


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda model, batch: (model(batch[0])[:, 0], batch[1][:, 2]), "in the same units"),
        (lambda model, batch: (*stacked(model, batch), -torch.ones(1000)), "finite numbers from 0 up"),
        (lambda model, batch: (*stacked(model, batch), torch.ones(7)), "one per row"),
        (lambda model, batch: ({"a": model(batch[0])[:, 0]}, {"b": batch[1][:, 0]}), "the same keys"),
        (lambda model, batch: (model(batch[0]), batch[1] * torch.nan), "has no label"),
    ],
)
def test_results_that_do_not_fit_are_refused(forward, message):
    with pytest.raises(InputError, match=message):
        totals(forward, "gain")
