"""What holds for every method."""

from dataclasses import replace

import numpy as np
import pytest
from planted import main_effects, mixed, quick_trainer, whole
from sklearn.metrics import mutual_info_score

from effselect import DivergedError
from effselect.scoring import methods
from effselect.scoring.methods import METHODS, Entry, score
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.selection.ranking import Ranking


@pytest.mark.parametrize("method", METHODS)
def test_scores_repeat_need_no_test_rows_and_fill_the_budget(method, tmp_path):
    dataset, options, trainer = mixed(rows=300), ScoringOptions(method=method), quick_trainer(epochs=2)
    scores = score(dataset, options, replace(trainer, folder=tmp_path))
    stored = score(None, options, replace(trainer, folder=tmp_path))
    for again in (stored, score(replace(dataset, test=None), options, trainer)):
        np.testing.assert_array_equal(again.values, scores.values)
        assert (again.hashed_share, again.starved is None) == (scores.hashed_share, scores.starved is None)
    for rows in (0, 1, 6, dataset.candidates):
        assert Ranking(dataset, scores).plan(rows).layout.table_rows == rows + 2


@pytest.mark.parametrize("method", ["gain", "effselect", "effselect-zero", "mutual-information"])
def test_methods_that_see_the_label_prefer_signal_to_more_frequent_noise(method):
    dataset, _ = main_effects(20_000, (30, 10), (1.5, 0.0))
    scores = score(dataset, ScoringOptions(method=method), quick_trainer())
    assert Ranking(dataset, scores).plan(12).layout.values == (12, 0)


def test_mutual_information_equals_scikit_learns():
    dataset, _ = main_effects(500, (6, 3))
    scores = score(dataset, ScoringOptions(method="mutual-information")).values
    ids = whole(dataset.train).single_ids(2)
    for own in np.flatnonzero(dataset.layout.value_mask()):
        assert scores[own] == pytest.approx(mutual_info_score(dataset.train.labels, (ids == own).any(1)))


def test_a_score_that_is_not_finite_is_refused_and_not_stored(monkeypatch, tmp_path):
    dataset = mixed()
    broken = np.where(np.arange(dataset.layout.table_rows) == 9, np.nan, 1.0)
    monkeypatch.setitem(methods.METHODS, "gain", Entry(lambda *_: Scores(broken)))
    with pytest.raises(DivergedError, match="not finite, first in 'site'"):
        score(dataset, trainer=replace(quick_trainer(), folder=tmp_path))
    assert not list(tmp_path.iterdir())
