"""A refresh of a run with several labels and a numeric target."""

import numpy as np
import polars as pl
import pytest
from planted import QUICK
from sklearn.metrics import roc_auc_score

import effselect
from effselect import GateError, InputError

OPTIONS = QUICK | {"label": ["click", "buy"], "regression": "seconds", "epochs": 6, "keep": "100%"}
EFFECTS = np.random.default_rng(0).uniform(-1.7, 1.7, (3, 200))


def day(number, rows=4000, shops=range(30)):
    """Each target follows a column of its own. `buy` is known only after a click."""
    random = np.random.default_rng([2, number])
    item, shop, video = random.integers(0, 30, rows), random.choice(shops, rows), random.integers(0, 30, rows)
    click = random.logistic(size=rows) < EFFECTS[0, item]
    buy = random.logistic(size=rows) < 1.5 * EFFECTS[1, shop] - 1
    columns = {"item": item, "shop": shop, "video": video, "server": random.integers(0, 30, rows)}
    return pl.DataFrame(
        {name: [f"{name}{n}" for n in values] for name, values in columns.items()}
        | {
            "click": click * 1,
            "buy": buy * 1,
            "seconds": np.exp(3 + (EFFECTS[2, video] + random.normal(size=rows)) / 2),
        }
    ).with_columns(buy=pl.when(pl.col("click") == 1).then("buy"))


@pytest.fixture(scope="module")
def first():
    return effselect.select(day(0, 8000), **OPTIONS)


@pytest.fixture(scope="module")
def second(first):
    return effselect.select(day(1), previous=first)


BUY, SECONDS = pl.col("buy"), pl.col("seconds")
FAULTS = {
    "flipped": ({"buy": 1 - BUY}, "AUC for 'buy' .* flipped"),
    "shuffled": ({"buy": BUY.shuffle(0)}, "AUC for 'buy' .* shuffled"),
    "mostly lost": ({"buy": BUY * (BUY.cum_sum() % 10 == 0)}, "rate of 'buy' .* lost"),
    "all lost": ({"buy": BUY * 0}, "rate of 'buy' is 0.00%"),
    "mostly missing": ({"buy": pl.when(pl.int_range(pl.len()) % 10 == 0).then(BUY)}, "'buy' is missing in 9"),
    "all missing": ({"buy": pl.lit(None, pl.Int64)}, "'buy' is missing in 100"),
    "a leak": ({"server": pl.format("server{}", BUY.fill_null(0))}, "'server' is a likely leak"),
    "a larger unit": ({"seconds": SECONDS * 1000}, "mean error for 'seconds'"),
    "a smaller unit": ({"seconds": SECONDS / 60}, "mean of 'seconds'"),
    "shuffled numbers": ({"seconds": SECONDS.shuffle(0)}, "'seconds' .* shuffled"),
    "one number": ({"seconds": 26.0}, "'seconds' is 26 in all rows"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_target_is_named(fault, first, second):
    columns, cause = FAULTS[fault]
    for previous in (first, second):
        with pytest.raises(GateError, match=cause) as refusal:
            effselect.select(day(2).with_columns(**columns), previous=previous)
        assert "'click'" not in str(refusal.value)


def test_the_history_holds_each_target_in_its_own_units(second):
    click, buy, seconds = second.record["history"][-1]["heads"]
    rows = day(1)
    assert [click["mean"], buy["mean"], buy["missing"]] == pytest.approx(
        [rows["click"].mean(), rows["buy"].mean(), 1 - rows["click"].mean()], abs=0.02
    )
    assert seconds["mean"] == pytest.approx(rows["seconds"].mean(), rel=0.05)
    assert seconds["number"]["error"] < seconds["number"]["spread"] < rows["seconds"].std()


def test_new_values_that_only_a_later_head_needs_enter_and_are_learned(first):
    def later(number):
        rows = day(number, 8000, shops=range(15, 45))
        return rows.with_columns(server=pl.format("server{}", pl.int_range(pl.len()).shuffle(number) % 30 + 15))

    run = first
    for number in (1, 2):
        run = effselect.select(later(number), previous=run)
    new = run.scores.filter(pl.col("value").str.contains(r"[a-z](3\d|4\d)$"))
    assert new.filter(field="shop")["score"].mean() > 10 * new.filter(field="server")["score"].mean()
    rows = later(9).drop_nulls("buy")
    before, after = (roc_auc_score(rows["buy"], each.predict(rows)[:, 1]) for each in (first, run))
    assert after > before + 0.03


def test_learned_rows_are_recognised_by_all_their_targets(second):
    run = effselect.select(pl.concat([day(1), day(2)]).sample(fraction=1, shuffle=True, seed=0), previous=second)
    assert run.record["left_out_rows"]["learned"] == 4000
    with pytest.raises(InputError, match="learned already"):
        effselect.select(day(0, 8000).reverse(), previous=run)


def test_a_number_alone_is_refreshed_and_guarded():
    def centred(number, unit=1.0):
        return day(number).select("item", "video", seconds=unit * (SECONDS.log() - 3))

    options = {name: value for name, value in OPTIONS.items() if name != "label"}
    run = effselect.select(centred(1), previous=effselect.select(centred(0), **options))
    assert len(run.record["history"]) == 2
    for unit, cause in ((100, "mean error for 'seconds'"), (0.01, "'seconds' varies by")):
        with pytest.raises(GateError, match=cause):
            effselect.select(centred(2, unit), previous=run)


@pytest.mark.parametrize("seconds", [SECONDS + 200, SECONDS * 60, SECONDS / 60])
def test_a_number_far_from_its_heads_scale_is_refused_even_if_accepted(first, seconds):
    with pytest.raises(GateError, match="start afresh without --previous") as refusal:
        effselect.select(day(1).with_columns(seconds), previous=first, accept_shift=True)
    assert "'seconds' has a mean of" in refusal.value.figures["shifts"][-1]


def test_a_moderate_shift_of_a_number_is_followed():
    options = {name: value for name, value in OPTIONS.items() if name != "label"}
    previous = effselect.select(day(0).select("video", SECONDS), **options)
    run = effselect.select(day(1).select("video", SECONDS + 12), previous=previous, accept_shift=True)
    assert run.record["accepted_shifts"]
    rows = day(2)
    assert run.predict(rows).mean() == pytest.approx(rows["seconds"].mean() + 12, abs=4)


def test_a_missed_gate_comes_with_its_figures(first):
    with pytest.raises(GateError) as refusal:
        effselect.select(day(1), previous=first, keep=5)
    assert refusal.value.figures["gate"]["passed"] is False


def test_rows_without_the_only_number_count_for_nothing():
    def gappy(number, known=0.6):
        is_known = pl.int_range(pl.len()) % 100 < 100 * known
        return day(number).select("item", "video", seconds=pl.when(is_known).then(SECONDS.log()))

    options = {name: value for name, value in OPTIONS.items() if name != "label"} | {"keep": "50%"}
    run = effselect.select(gappy(1), previous=effselect.select(gappy(0), **options))
    assert run.record["history"][-1]["heads"][0]["missing"] == pytest.approx(0.4, abs=0.01)
    rows = gappy(2, known=1)
    error = np.mean(np.square(run.predict(rows) - rows["seconds"].to_numpy()))
    assert error < 0.7 * rows["seconds"].var()
    assert run.metrics["selected"]["test"]["heads"]["seconds"]["mse"] == pytest.approx(error, rel=0.25)
    with pytest.raises(GateError, match="'seconds' is missing in 9"):
        effselect.select(gappy(2, known=0.05), previous=run)
