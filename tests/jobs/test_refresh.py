import tomllib

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import GENERATOR, QUICK, command, with_history
from polars.testing import assert_frame_equal

import effselect
from effselect import GateError, InputError
from effselect.refresh.turnover import next_kept, next_rows
from effselect.refresh.warm_start import bring_up_to_date

OPTIONS = QUICK | {"epochs": 8, "keep": 80}


def day(number, rows=8000):
    return GENERATOR.frame(rows, number).with_columns(price=pl.int_range(pl.len()) % 50 / 4 * (1 + number))


def with_new_item(rows, count):
    """Some clicked rows hold an item that the generator never makes."""
    is_new = (pl.col("click") == 1) & (pl.col("click").cum_sum() <= count)
    return rows.with_columns(item=pl.when(is_new).then(pl.lit("new")).otherwise("item"))


@pytest.fixture(scope="module")
def first():
    return effselect.select(day(0), **OPTIONS)


@given(st.integers(0, 1000), st.integers(0, 30), st.booleans())
def test_values_that_stay_keep_their_rows_and_no_row_has_two(seed, budget, is_capped):
    random = np.random.default_rng(seed)
    vocabulary, rows = random.integers(0, 3, 30), np.zeros(30, int)
    for own in range(3):
        members = np.flatnonzero((vocabulary == own) & (random.random(30) < 0.4))
        rows[members] = random.permutation(len(members)) + 1
    kept, cap = next_kept(random.random(30) ** 4, rows, np.zeros(30, bool), budget), np.count_nonzero(rows)
    new = next_rows(kept, rows, vocabulary, cap if is_capped else np.inf)
    assert (new == rows)[kept[rows[kept] > 0]].all()
    assert len(set(zip(vocabulary[new > 0], new[new > 0], strict=True))) == np.count_nonzero(new)
    length = sum(new[vocabulary == own].max(initial=0) for own in range(3))
    assert length <= cap if is_capped else set(np.flatnonzero(new)) == set(kept)


def test_calm_days_change_little_and_the_model_improves(first):
    run, later = first, day(9)
    for number in range(1, 5):
        before, run = run, effselect.select(day(number), previous=run.path)
        changes = effselect.diff(before, run)["change"].to_list()
        assert "moved" not in changes
        returned = set(run.vocabulary["field"]) - set(before.vocabulary["field"])
        assert run.record["changes"] == {
            "entered": changes.count("entered"),
            "left": changes.count("left"),
            "free_rows": run.vocabulary.group_by("field").agg(pl.col("row").max())["row"].sum() - len(run.vocabulary),
            "returned_fields": [name for name in run.layout.vocabularies if name in returned],
        }
    assert len(run.vocabulary) == 80
    assert changes.count("entered") <= 4
    assert (run.path / "schema.json").read_bytes() == (first.path / "schema.json").read_bytes()
    losses = [-np.log(abs(1 - later["click"].to_numpy() - own.predict(later))).mean() for own in (first, run)]
    assert losses[1] < losses[0]


def test_a_newcomer_starts_from_oov_and_the_rest_from_their_weights(first, monkeypatch):
    starts = []
    monkeypatch.setattr(
        "effselect.jobs.daily_job.bring_up_to_date",
        lambda carried, *others: starts.append(carried.model.table.clone()) or bring_up_to_date(carried, *others),
    )
    run = effselect.select(with_new_item(day(1), 150), previous=first.path)
    changes = effselect.diff(first, run).filter(pl.col("change") != "left")
    assert ("item", "new") in changes.filter(change="entered").select("field", "value").rows()
    for field, _, before, after, _ in changes.rows():
        number = run.layout.vocabularies.index(field)
        old = first.predictor.model.table[first.layout.starts[number] + (before or 0)]
        assert torch.equal(starts[0][run.layout.starts[number] + after], old)


def test_a_value_seen_once_a_day_enters_in_time():
    held_out = {"valid": day(20, 2000), "test": day(21, 500)}
    run = effselect.select(with_new_item(day(0, 1500), 1), **OPTIONS | held_out | {"keep": 150})
    assert "new" not in run.scores["value"]
    for number in range(1, 8):
        run = effselect.select(with_new_item(day(number, 1500), 1), previous=run.path, max_auc_drop=0.02, **held_out)
    assert "new" in run.vocabulary["value"]


def test_evidence_ages_and_ids_that_have_gone_free_their_rows(first):
    run = first
    for number in range(1, 5):
        run = effselect.select(
            day(number).with_columns(item="v2-" + pl.col("item")),
            previous=run.path,
            ageing=0.5,
            accept_shift=number == 1,
        )
    items = run.vocabulary.filter(field="item")["value"]
    assert items.str.starts_with("v2-").mean() > 0.7
    top = first.scores.filter(field="item").row(0, named=True)
    assert run.scores.filter(field="item", value=top["value"])["count"].item() == pytest.approx(top["count"] / 16)


def test_a_failed_gate_exits_3_and_leaves_yesterdays_run(first, tmp_path):
    first.save(out := tmp_path / "run")
    day(1).with_columns(click=1 - pl.col("click")).write_csv(tmp_path / "bad.csv")
    day(2).write_csv(tmp_path / "valid.csv")
    outcome = command(
        "select",
        tmp_path / "bad.csv",
        "--valid",
        tmp_path / "valid.csv",
        "--previous",
        out,
        "--out",
        out,
        "--overwrite",
    )
    assert (outcome.returncode, "worse than" in outcome.stderr) == (3, True)
    assert effselect.load(out).record == first.record
    with pytest.raises(GateError):
        effselect.select(day(1), previous=out, keep=1)


def test_refreshing_in_place_twice_learns_a_day_once(first, tmp_path):
    first.save(out := tmp_path / "run")
    once, twice = (effselect.select(day(1), previous=out, out=out, overwrite=True, **OPTIONS) for _ in range(2))
    assert once.record == twice.record
    for rows, options in ((day(1), {}), (day(1), {"seed": 1}), (day(0), {})):
        with pytest.raises(InputError, match="already"):
            effselect.select(rows, previous=once, **options)
    assert "item, entered: " in command("diff", first.path, out).stdout


def test_test_rows_influence_no_refresh(first):
    runs = [
        effselect.select(day(1), test=test, previous=first.path) for test in (day(2, 500), with_new_item(day(3), 500))
    ]
    assert_frame_equal(runs[0].scores, runs[1].scores)
    assert runs[0].record["files"] == runs[1].record["files"]


def test_lists_hashed_rows_required_values_and_dates_carry_on():
    def dated(number, dates):
        return with_history(day(number, 4000)).with_columns(
            when=pl.date(2024, 1 + number, 1 + pl.int_range(pl.len()) % dates)
        )

    options = {
        "method": "frequency-hashing",
        "shared": "item+history",
        "always_keep": "site",
        "min_per_field": 3,
        "keep": "4kB",
        "split": "time",
    }
    run = effselect.select(dated(0, 20), **OPTIONS | options)
    test = dated(2, 1)
    refreshed = effselect.select(dated(1, 1), test=test, previous=run.path, max_auc_drop=0.02)
    assert refreshed.layout.hashed == run.layout.hashed
    assert refreshed.record["bytes"]["selected"]["lookup"] <= 4000
    kept = dict(refreshed.vocabulary["field"].value_counts().rows())
    assert kept["site"] == 10
    assert min(kept.values()) >= 3
    for own, name in ((run, "previous"), (refreshed, "selected")):
        logloss = -np.log(abs(1 - test["click"].to_numpy() - own.predict(test))).mean()
        assert refreshed.metrics[name]["test"]["logloss"] == pytest.approx(logloss, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 4}, "--dim is 4, but"),
        ({"ignore": "site"}, "--ignore"),
        ({"refit": True}, "--refit"),
        ({"ageing": 2}, "--ageing"),
        ({"weight_decay": 0.5}, "--weight-decay does not apply"),
        ({"points": 3}, "--points"),
        ({"split": "time"}, "not split by time"),
        ({"decimal": ","}, "--decimal"),
        ({"keep": "400B"}, "do not fit"),
    ],
)
def test_what_a_refresh_cannot_change_is_refused(first, options, message):
    with pytest.raises(InputError, match=message):
        effselect.select(day(1), previous=first.path, **options)


def test_its_config_keeps_a_default_that_overrules_the_previous_run():
    monday = effselect.select(day(0), id_dropout=0, **OPTIONS)
    tuesday = effselect.select(day(1), previous=monday, id_dropout=5, max_auc_drop=0.1)
    assert tomllib.loads((tuesday.path / "effselect.toml").read_text())["id-dropout"] == 5


def test_fields_that_return_and_rows_left_free_are_named():
    monday = effselect.select(day(0), method="frequency", **OPTIONS | {"keep": 4})
    tuesday = effselect.select(day(1), previous=monday, min_per_field=1, max_auc_drop=0.4)
    returned = set(tuesday.vocabulary["field"]) - set(monday.vocabulary["field"])
    changes, rows = (
        tuesday.record["changes"],
        tuesday.vocabulary.group_by("field").agg(pl.col("row").max())["row"].sum(),
    )
    assert set(changes["returned_fields"]) == returned != set()
    assert changes["free_rows"] == rows - len(tuesday.vocabulary)
    assert "serving needs them" in tuesday.report.read_text(encoding="utf-8")
