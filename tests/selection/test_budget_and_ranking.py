import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import from_codes, main_effects, quick_trainer

from effselect import InputError
from effselect.dataset import Layout
from effselect.scoring.methods import score
from effselect.scoring.protocol import Scores
from effselect.selection.budget import Budget
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import better_plan

LAYOUT = Layout((), ("a", "b"), (60_000, 40_000), (0, 0))
DATASET, _ = main_effects(400, (12, 5, 2), (0, 0, 0))


@pytest.mark.parametrize(
    ("keep", "rows"),
    [
        ("10%", 10_000),
        (" 2.5 % ", 2500),
        ("0.29", 29_000),
        (0.29, 29_000),
        (0.00001, 1),
        (".000019", 1),
        ("1.0", 100_000),
        (1.0, 100_000),
        ("1", 1),
        (5000, 5000),
        ("999999", 100_000),
        ("1MB", 26_255),
        ("1 mib", 27_531),
        ("160B", 0),
        ("20GB", 100_000),
    ],
)
def test_budgets(keep, rows):
    assert Budget.parse(keep).rows(LAYOUT, columns=8) == rows


@pytest.mark.parametrize("keep", ["", "0", "0%", "-1", "101%", "1.5", "5,000", "ten", "10k", "nan", "159B"])
def test_impossible_budgets_are_refused(keep):
    with pytest.raises(InputError, match="--keep"):
        Budget.parse(keep).rows(LAYOUT, columns=8)


@given(st.integers(0, 1000), st.integers(0, 19))
def test_a_plan_is_the_top_by_score_then_count_then_id(seed, rows):
    values = np.random.default_rng(seed).integers(0, 3, DATASET.layout.table_rows).astype(float)
    ids = np.flatnonzero(DATASET.layout.value_mask())
    expected = sorted(ids, key=lambda own: (-values[own], -DATASET.counts[own], own))[:rows]
    assert set(np.flatnonzero(Ranking(DATASET, Scores(values)).plan(rows).kept)) == set(expected)


@given(st.integers(0, 1000), st.integers(8, 19), st.sampled_from([0, 0.3, 1]))
def test_required_values_fit_inside_the_budget(seed, rows, hashed_share):
    scores = Scores(np.random.default_rng(seed).random(DATASET.layout.table_rows), hashed_share)
    plan = Ranking(DATASET, scores, always_kept=np.array([3, 15]), min_per_field=3).plan(rows)
    assert plan.kept[[3, 15]].all()
    assert all(np.greater_equal(plan.layout.values, (3, 3, 2)))
    assert plan.layout.table_rows == rows + 3


def test_a_budget_below_what_is_required_names_the_smallest_that_works():
    with pytest.raises(InputError, match="--keep 8 or more"):
        Ranking.by_count(DATASET, None, 3).plan(7)


def test_a_starved_budget_takes_hashed_rows_only_where_they_help():
    random = np.random.default_rng(0)
    user = random.integers(0, 200, 60_000)
    labels = random.logistic(size=len(user)) < random.choice([-2, 2], 200)[user]

    def hashed_rows(*others, rows):
        dataset, trainer = from_codes(np.column_stack([user, *others]), labels), quick_trainer()
        return sum(better_plan(Ranking(dataset, score(dataset, trainer=trainer)), rows, dataset, trainer).layout.hashed)

    # A region and a hash bucket together nearly name the user.
    assert hashed_rows(user % 20, rows=40) > 0
    assert hashed_rows(user % 20, rows=150) == 0
