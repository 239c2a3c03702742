"""Broken days are refused, ordinary ones are not, and only a model that is no worse is published."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from planted import QUICK
from sklearn.metrics import roc_auc_score

import effselect
from effselect import GateError, InputError
from effselect.dataset.metrics import Outcomes
from effselect.refresh.replacement import judge

OPTIONS = QUICK | {"epochs": 6, "keep": "100%"}
STORED = Path(__file__).parents[1] / "formats" / "1"
EFFECTS = np.random.default_rng(0).standard_normal((3, 10_000))


def day(number, rows=3000, new_items=0.0):
    """Two columns that both count from 0, items that may come and go, a price, and a column without effect."""
    random = np.random.default_rng([1, number])
    site, slot, price = random.integers(0, 20, rows), random.integers(0, 5, rows), random.lognormal(0, 1, rows)
    item = random.integers(0, 100, rows)
    item += 100 * number * (item < 100 * new_items)
    logits = EFFECTS[0, item] + 0.6 * EFFECTS[1, site] + 0.3 * EFFECTS[2, slot] - 0.3 * np.log(price) - 0.8
    columns = {"item": [f"item-{n}" for n in item], "site": site.astype(str), "slot": slot.astype(str)}
    others = {"price": price.round(3), "server": [f"s{n}" for n in random.integers(0, 40, rows)]}
    return pl.DataFrame({"click": (random.logistic(size=rows) < logits).astype(int)} | columns | others)


def changed(**columns):
    return lambda rows: rows.with_columns(**columns)


CLICK = pl.col("click")
FAULTS = {
    "flipped labels": (changed(click=1 - CLICK), "flipped"),
    "shuffled labels": (changed(click=CLICK.shuffle(0)), "shuffled"),
    "lost clicks": (changed(click=CLICK * (CLICK.cum_sum() % 10 == 0)), "clicks may have been lost"),
    "a leak": (changed(server=pl.format("s{}", CLICK)), "'server' is a likely leak"),
    "an outcome": (
        changed(server=pl.when((CLICK == 1) & (CLICK.cum_sum() % 2 == 0)).then(pl.lit("s0")).otherwise(pl.lit("s1"))),
        "'server' is a likely leak",
    ),
    "emptied ids": (changed(item=pl.lit(None, pl.String)), "'item' is missing in 100%"),
    "constant ids": (changed(site=pl.lit("0")), "'site' has one value"),
    "prefixed ids": (changed(item="v2" + pl.col("item")), "'item' has unknown values in 100%"),
    "ids prefixed in part": (
        changed(item=pl.when(pl.int_range(pl.len()) % 10 > 0).then("x" + pl.col("item")).otherwise("item")),
        "'item' spells known values with 'x' added in 90%",
    ),
    "ids with a suffix in part": (
        changed(site=pl.when(pl.int_range(pl.len()) % 2 > 0).then(pl.col("site") + ".web").otherwise("site")),
        "'site' spells known values with '.web' added",
    ),
    "no clicks": (changed(click=0), "click rate is 0.00%.*clicks may have been lost"),
    "two clicks": (changed(click=CLICK * (CLICK.cum_sum() <= 2)), "clicks may have been lost"),
    "only clicks": (changed(click=1), "rows without a click may have been lost"),
    "text among numbers": (changed(item="price", price="item"), "'price' holds 'item-.*Columns may be swapped"),
    "ids padded in part": (changed(site=pl.col("site").str.zfill(2)), "'site' spells known values"),
    "swapped text": (changed(item="server", server="item"), "'item' and 'server' look swapped"),
    "swapped numbers": (changed(site="slot", slot="site"), "'site' and 'slot' look swapped"),
    "a larger unit": (changed(price=pl.col("price") * 100), "'price' holds far larger"),
    "a smaller unit": (changed(price=pl.col("price") / 100), "'price' h"),
}


@pytest.fixture(scope="module")
def first():
    return effselect.select(day(0, 6000), **OPTIONS)


@pytest.fixture(scope="module")
def second(first):
    return effselect.select(day(1), previous=first)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_day_is_refused_with_its_cause(fault, first, second):
    broken, cause = FAULTS[fault]
    for previous, rows in ((first, 500), (second, 5000)):
        with pytest.raises(GateError, match=cause):
            effselect.select(broken(day(2, rows)), previous=previous)


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (FAULTS["flipped labels"][0], "flipped"),
        FAULTS["lost clicks"],
        FAULTS["emptied ids"],
        FAULTS["a larger unit"],
        (changed(site=pl.format("s{}", CLICK)), "'site' is a likely leak"),
        (changed(site="v2" + pl.col("site")), "'site' has unknown"),
    ],
)
def test_a_run_without_a_history_starts_one(broken, cause):
    rows = pl.read_csv(STORED / "next-day.csv", schema_overrides={"item": pl.String, "site": pl.String})
    with pytest.raises(GateError, match=cause):
        effselect.select(broken(rows), previous=STORED / "select")


def test_an_accepted_shift_becomes_ordinary_and_the_guards_stay_on(first):
    def shifted(number):
        return FAULTS["a larger unit"][0](FAULTS["lost clicks"][0](day(number, 6000)))

    accepted = effselect.select(shifted(1), previous=first, accept_shift=True)
    assert accepted.predict(day(9)).mean() < 0.6 * first.predict(day(9)).mean()
    assert "Published with --accept-shift" in accepted.report.read_text(encoding="utf-8")
    with pytest.raises(GateError, match="'site' is missing"):
        effselect.select(shifted(2).with_columns(site=pl.lit(None, pl.String)), previous=accepted)
    following = effselect.select(shifted(2), previous=accepted)
    assert [entry["accepted"] for entry in following.record["history"]] == [False, True, False]
    with pytest.raises(InputError, match="only with --previous"):
        effselect.select(day(0), accept_shift=True, **OPTIONS)


def test_new_items_sessions_and_weekdays_are_ordinary():
    def news(number):
        session = pl.format(f"{number}-{{}}", pl.int_range(pl.len()) // 8)
        return day(number, new_items=0.8).with_columns(session=session, weekday=pl.lit(f"day {number}"))

    run = effselect.select(pl.concat([news(0), news(1)]), **OPTIONS)
    for number in (2, 3):
        run = effselect.select(news(number), previous=run)
        assert run.record["history"][-1]["fields"]["item"]["unknown"] == pytest.approx(0.8, abs=0.03)
    for fault in ("prefixed ids", "shuffled labels", "flipped labels", "lost clicks"):
        with pytest.raises(GateError, match=FAULTS[fault][1]):
            effselect.select(FAULTS[fault][0](news(4)), previous=run)


def test_new_ids_that_are_always_made_from_known_ones_are_ordinary():
    def news(number):
        is_new = pl.int_range(pl.len()) % 5 > 0
        item = pl.when(is_new).then(f"day {number}: " + pl.col("item")).otherwise("item")
        return day(number).with_columns(item=item)

    run = effselect.select(news(1), previous=effselect.select(news(0), **OPTIONS))
    assert run.record["history"][-1]["fields"]["item"]["unknown"] == pytest.approx(0.8, abs=0.03)


def test_a_day_of_a_few_rows_is_too_small_and_not_broken(first):
    with pytest.raises(InputError, match="one class only"):
        effselect.select(day(1, 4), previous=first)


def test_small_days_succeed_and_keep_the_previous_model_where_they_prove_nothing(first):
    later, run, passed = day(99), first, []
    for number, rows in enumerate((60, 200, 400, 400), 1):
        before, run = run, effselect.select(day(number, rows), previous=run)
        passed.append(run.record["gate"]["passed"])
        assert (run.predict(later) == before.predict(later)).all() != passed[-1]
        assert ("and the previous model" in run.record["summary"]) != passed[-1]
        assert run.scores["count"].sum() > 0.98 * before.scores["count"].sum() + rows
    assert not passed[0]
    assert (
        roc_auc_score(later["click"], run.predict(later)) > roc_auc_score(later["click"], first.predict(later)) - 0.01
    )
    with pytest.raises(GateError, match="--keep asks for another table"):
        effselect.select(day(1, 60), previous=first, keep=5)


@pytest.mark.parametrize("rows", [20, 60, 400, 4000])
def test_a_much_worse_model_is_hardly_ever_published_and_an_equal_one_fails_no_job(rows):
    random, decisions = np.random.default_rng(rows), {0.1: [], 4: []}
    for _ in range(100):
        logits = 1.5 * random.standard_normal(rows)
        labels = (random.logistic(size=rows) < logits).astype(np.uint8)
        for noise, made in decisions.items():
            before, after = (Outcomes(logits + each * random.standard_normal(rows), labels) for each in (0.1, noise))
            made.append(judge([before], [after], np.arange(rows) % 2 == 0, 1, 0.001, has_shifted=False)[0])
    assert decisions[4].count("replace") <= (rows < 100)
    assert decisions[4].count("fail") == (100 if rows > 500 else 0)
    assert "fail" not in decisions[0.1]
    assert "replace" in decisions[0.1]


def test_trusted_rows_carry_over_and_are_never_lost_in_silence(tmp_path):
    day(50, 777).write_parquet(trusted := tmp_path / "trusted.parquet")
    run = effselect.select(day(0), valid=trusted, **OPTIONS)
    for number in (1, 2):
        run = effselect.select(day(number), previous=run)
        assert run.record["rows"]["valid"] == 777
    learning_them = effselect.select(trusted, previous=run).record
    assert (sum(learning_them["rows"].values()), learning_them["valid_files"]) == (777, None)
    trusted.unlink()
    with pytest.raises(InputError, match="carry over, but cannot be read"):
        effselect.select(day(3), previous=run)
    assert effselect.select(day(50, 777), previous=run, valid="none").record["rows"]["valid"] == 78
    run = effselect.select(day(3), previous=run, valid=pl.concat([day(51, 500), day(2).head(1500)]))
    assert run.record["rows"]["valid"] == 500
    with pytest.raises(InputError, match="table in memory"):
        effselect.select(day(4), previous=run)
