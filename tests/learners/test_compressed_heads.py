"""`compress_model` with several heads, numbers, weights and missing labels."""

import pytest
import torch
from own_models import compress
from sklearn.metrics import mean_squared_error, roc_auc_score
from torch import nn

from effselect import InputError

NAMES = ("click", "conversion", "time")


class Truth(nn.Module):
    """Each head follows one table. The time is in milliseconds."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tables = nn.ModuleList(nn.Embedding(100, width) for width in (8, 12, 16))

    def forward(self, ids):
        click, conversion, time = (table(column)[:, 0] for table, column in zip(self.tables, ids.T, strict=True))
        return torch.stack([click, conversion - 1, 30_000 + 5000 * time], 1)


MODEL = Truth()
IDS = torch.randint(100, (12_000, 3))
TRUE = MODEL(IDS).detach()
LABELS = torch.column_stack([TRUE[:, :2].sigmoid().bernoulli(), TRUE[:, 2] + 5000 * torch.randn(12_000)])
LABELS[LABELS[:, 0] == 0, 1] = torch.nan
WEIGHTS = torch.randint(1, 4, (12_000,))
LABELLED = [
    list(zip(*(part[start : start + 4000].split(1000) for part in (IDS, LABELS, WEIGHTS)), strict=True))
    for start in (0, 4000, 8000)
]
BARE = [[(ids, None, weights) for ids, _, weights in split] for split in LABELLED]
MISSING = [[(ids, labels * torch.nan, weights) for ids, labels, weights in split] for split in LABELLED]


def by_name(model, batch):
    ids, labels, weights = batch
    predictions, labels = (
        None if part is None else dict(zip(NAMES, part.T, strict=True)) for part in (model(ids), labels)
    )
    return predictions, labels, weights


def compressed(train, valid, test=None, **options):
    return compress(MODEL, by_name, train=train[0], valid=valid[1], test=test and test[2], **options)


@pytest.mark.parametrize("train", [LABELLED, BARE, MISSING], ids=["labels", "None", "NaN"])
def test_every_head_holds_and_is_reported_whether_or_not_train_has_labels(train, tmp_path):
    result = compressed(train, LABELLED, LABELLED)
    assert result.record["is_compressed"]
    assert result.record["is_labelled"]
    assert list(result.record["gate"]["heads"]) == list(NAMES)
    outputs, full, labels, weights = result.model(IDS[8000:]).detach(), TRUE[8000:], LABELS[8000:], WEIGHTS[8000:]
    reported = result.record["metrics"]["selected"]["test"]["heads"]
    for number, name in enumerate(NAMES):
        measure, known = mean_squared_error if name == "time" else roc_auc_score, ~labels[:, number].isnan()
        after, before = (
            measure(labels[known, number], each[known, number], sample_weight=weights[known])
            for each in (outputs, full)
        )
        assert reported[name]["mse" if name == "time" else "auc"] == pytest.approx(after, rel=1e-4)
        assert after == pytest.approx(before, rel=0.06)
    result.save(tmp_path / "small")


@pytest.mark.parametrize("batches", [BARE, MISSING], ids=["None", "NaN"])
def test_without_labels_the_loss_is_expected_and_said_to_be(batches, tmp_path, caplog):
    result = compressed(batches, batches, batches, regression=["time"])
    record = result.record
    assert record["is_compressed"]
    assert (record["is_labelled"], record["metrics"]) == (False, {})
    assert "measured" not in record["gate"]["auc_drop"]
    assert 0 < record["gate"]["heads"]["time"]["mse_rise"]["expected"] < record["gate"]["heads"]["time"]["max_mse_rise"]
    assert 0 < record["expected_test_drops"]["click"]["value"] < 0.02
    assert (torch.stack([result.model(IDS), TRUE]).diff(dim=0)[0].std(0) < 0.5 * TRUE.std(0)).all()
    result.save(tmp_path / "small")
    for text in (record["summary"], caplog.text, (tmp_path / "small" / "report.html").read_text(encoding="utf-8")):
        assert "an expectation and no proof" in text


def test_labels_of_train_tell_the_heads_and_those_of_test_are_measured(tmp_path):
    result = compressed(LABELLED, BARE, LABELLED)
    assert not result.record["is_labelled"]
    assert list(result.record["metrics"]["selected"]) == ["test"]
    assert result.record["test_drops"]["click"]["value"] < 0.02
    result.save(tmp_path / "small")


def test_without_labels_what_may_be_no_logit_needs_the_users_word():
    def probabilities(model, batch):
        return model(batch[0])[:, 0].sigmoid()

    with pytest.raises(InputError, match=r"regression=\['time'\]"):
        compressed(BARE, BARE)
    with pytest.raises(InputError, match="labels other than 0 and 1 in test"):
        compressed(BARE, BARE, LABELLED, output="logit")
    splits = {"train": BARE[0], "valid": BARE[1]}
    with pytest.raises(InputError, match='output="probability"'):
        compress(MODEL, probabilities, **splits)
    found = compress(MODEL, probabilities, **splits, output="probability").record
    expected = compress(MODEL, lambda model, batch: model(batch[0])[:, 0], **splits).record
    assert found["gate"]["auc_drop"]["expected"] == pytest.approx(expected["gate"]["auc_drop"]["expected"], rel=0.3)


def test_a_head_that_valid_cannot_measure_is_refused():
    valid = [[], [(ids, labels * torch.tensor([1, torch.nan, 1]), weights) for ids, labels, weights in LABELLED[1]]]
    with pytest.raises(InputError, match="'conversion' has no label in valid"):
        compressed(LABELLED, valid)
