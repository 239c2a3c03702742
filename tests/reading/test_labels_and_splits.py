from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from decoding import content, csv_text, labels, read, schema_of, table
from hypothesis import given, settings
from hypothesis import strategies as st

from effselect import InputError
from effselect.reading.splits.events import event_times

TIMES = [datetime(2024, 1, 25, 9) + timedelta(days=day) for day in np.random.default_rng(0).permutation(20).tolist()]


def with_labels(no, yes):
    return table(id=[*"abc"]) | {"click": [(no, yes)[label] for label in labels(120)]}


def dated(spell):
    """Taken as the weight, `day` tells which rows went where."""
    return table(
        400, when=[spell(time) for time in TIMES], id=[*"abc"], day=[time.timetuple().tm_yday for time in TIMES]
    )


@pytest.mark.parametrize("spelling", [("0.0", "1.0"), ("-1", "1"), ("False", "TRUE"), ("no", " Yes")])
def test_spellings_of_a_label(spelling, file):
    expected = content(read(pl.DataFrame(with_labels(False, True))))
    assert content(read(file(csv_text(with_labels(*spelling))))) == expected


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ((1, 5), r"line 3: column 'click' holds '5'.*--positive-from 4"),
        ((0, 0.25), "holds '0.25'"),
        ((0, ""), "line 3: column 'click' is empty"),
        ((0, 0), "'click' has one class only.*--label"),
    ],
)
def test_what_is_no_label_is_refused(spelling, message, file):
    with pytest.raises(InputError, match=message):
        read(file(csv_text(with_labels(*spelling))))


def test_one_class_in_a_split_is_refused():
    frame = pl.DataFrame(table(id=[*"abc"]))
    with pytest.raises(InputError, match="one class only in the test split"):
        read(frame, test=frame.filter(click=0))


def test_names_are_found_despite_case_and_space(file):
    path = file(csv_text(table(id=[*"abc"])).replace("click", " click"))
    assert schema_of(read(path, label="Click")).label == "click"
    with pytest.raises(InputError, match="Did you mean 'click'"):
        read(path, label="clicks")


@given(st.integers(100, 3000), st.integers(3, 50), st.integers(0, 100))
def test_splits_are_stratified_and_account_for_every_row(rows, positives, seed):
    clicks = np.random.default_rng(seed).permutation(rows) < positives
    dataset = read(pl.DataFrame({"click": clicks, "id": "a", "row": np.arange(rows) + 1.0}), weight="row", seed=seed)
    assert sorted(np.concatenate([dataset.train.weights, dataset.valid.weights, dataset.test.weights])) == list(
        range(1, rows + 1)
    )
    for split in (dataset.valid, dataset.test):
        assert len(split) == round(rows * 0.1)
        assert split.labels.sum() == max(round(positives * 0.1), 1)
        np.testing.assert_array_equal(split.labels, clicks[split.weights.astype(int) - 1])


def test_the_seed_sets_the_split_and_a_given_split_leaves_the_other_a_tenth():
    frame = pl.DataFrame(table(200, id=[*"abcdefg"]))
    assert content(read(frame, seed=1)) == content(read(frame, seed=1)) != content(read(frame, seed=2))
    dataset = read(frame, test=frame[:50])
    assert [len(split) for split in (dataset.train, dataset.valid, dataset.test)] == [180, 20, 50]


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        (str, {}),
        (lambda time: time.isoformat() + "Z", {}),
        (lambda time: f"{time:%d/%m/%Y %H:%M}", {}),
        (lambda time: f"{time:%m/%d/%Y}", {}),
        (lambda time: f"{time:%d %b %Y}", {}),
        (lambda time: f"{time:%d/%b/%Y:%H:%M:%S} +0000", {}),
        (lambda time: int(time.timestamp()), {"time": "when"}),
    ],
)
def test_splits_follow_each_other_in_time(spell, options, file, caplog):
    caplog.set_level("INFO")
    dataset = read(file(csv_text(dated(spell))), weight="day", **options)
    days = [sorted(set(split.weights)) for split in (dataset.train, dataset.valid, dataset.test)]
    assert days == [list(range(25, 41)), [41, 42], [43, 44]]
    assert [field.name for field in dataset.layout.fields] == ["id"]
    assert "split by time, on 'when'" in caplog.text


def test_a_typed_time_column_splits_too_unless_random_is_asked_for():
    frame = pl.DataFrame(dated(lambda time: time))
    assert read(frame, weight="day").test.weights.min() == 43
    assert read(frame, weight="day", split="random").test.weights.min() < 30


def test_an_ambiguous_day_and_month_is_refused(file):
    path = file(
        csv_text(table(400, when=[f"0{day}/0{month}/2024" for day in (1, 2, 3) for month in (4, 5, 6)], id=[*"ab"]))
    )
    with pytest.raises(InputError, match=r"day and month are ambiguous.*--time-format"):
        read(path)
    assert schema_of(read(path, time_format="%d/%m/%Y")).split == "time"


def test_several_date_columns_are_refused_until_one_is_named():
    frame = pl.DataFrame(dated(str)).with_columns(joined=pl.col("when").reverse())
    with pytest.raises(InputError, match=r"'when', 'joined'.*--time"):
        read(frame)
    assert schema_of(read(frame, time="when")).time == "when"


@pytest.mark.parametrize(
    "leak",
    [
        lambda row, click: "ab"[click],
        lambda row, click: [5, 6] + [1] * click,
        lambda row, click: click + row / 1000,
        lambda row, click: f"order-{row}" if click else None,
    ],
)
def test_a_leak_is_refused_until_it_is_named(leak):
    frame = pl.DataFrame(table(600, id=[*"abc"], unique=range(600), leak=[*map(leak, range(600), labels(600))]))
    with pytest.raises(InputError, match=r"by 'leak' \(AUC [\d.]+\) alone.*--ignore.*--allow-leak"):
        read(frame)
    assert len(read(frame, ignore="leak").layout.fields) == 2
    assert len(read(frame, allow_leak="leak").layout.fields) == 3


def test_talkingdatas_leak(samples):
    with pytest.raises(InputError, match="attributed_time"):
        read(samples / "talkingdata", label="is_attributed")
    assert (
        schema_of(read(samples / "talkingdata", label="is_attributed", ignore="attributed_time")).time == "click_time"
    )


def test_weights_weigh_counts_and_bad_ones_are_refused():
    frame = pl.DataFrame(table(id=[*"ab"], w=[0.5, 10.0]))
    dataset = read(frame, weight="w", valid=frame, test=frame)
    assert dataset.counts.tolist() == [0, 30, 600]
    for bad in (-1.0, None, np.inf):
        with pytest.raises(InputError, match="row 2: column 'w'"):
            read(pl.DataFrame(table(id=[*"ab"], w=[1.0, bad])), weight="w")


def on_days(rows_per_day):
    days = 20260310 + np.repeat(np.arange(len(rows_per_day)), rows_per_day)
    random = np.random.default_rng(0)
    return pl.DataFrame({"date": days, "id": "a", "click": random.random(len(days)) < 0.3})


@settings(max_examples=40)
@given(st.lists(st.sampled_from([1, 40, 700, 3000]), min_size=1, max_size=7), st.integers(0, 7))
def test_no_pattern_of_equal_times_starves_a_split(rows_per_day, place):
    rows_per_day.insert(place, 2000)
    times = event_times(read(on_days(rows_per_day), time="date"))
    assert len(times["train"]) >= 0.45 * sum(rows_per_day)
    assert min(len(times["valid"]), len(times["test"])) >= 0.024 * sum(rows_per_day)
    assert times["train"].max() <= times["valid"].min() <= times["valid"].max() <= times["test"].min()


def test_late_rows_around_one_day_leave_the_usual_shares(caplog):
    dataset = read(on_days([40, 9920, 40]), time="date")
    assert [len(split) for split in (dataset.train, dataset.valid, dataset.test)] == [8000, 1000, 1000]
    assert dataset.valid.labels.mean() == pytest.approx(dataset.train.labels.mean(), abs=0.003)
    assert "rows of one time are divided" in caplog.text


def test_a_few_late_rows_join_the_last_whole_day():
    dataset = read(on_days([1000] * 5 + [20]), time="date")
    assert [len(split) for split in (dataset.train, dataset.valid, dataset.test)] == [3000, 1000, 1020]


def weighted(weights):
    return pl.DataFrame(table(len(weights), id=[*"abc"])).with_columns(w=weights)


@pytest.mark.parametrize(("count", "weight"), [(1, 1e9), (1, 1e5), (30, 1e6)])
@pytest.mark.parametrize("split", ["data", "valid", "test"])
def test_a_few_rows_that_outweigh_all_others_are_refused(count, weight, split):
    inputs = {"data": weighted(np.ones(5000)), split: weighted(np.where(np.arange(3000) < count, weight, 1))}
    with pytest.raises(InputError, match=r"column 'w' leave an effective number of rows of \d+\.\d among"):
        read(**inputs, weight="w")


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_weights_pass(seed):
    random = np.random.default_rng(seed)
    downsampled = np.where(labels(10_000), 1.0, 100.0)
    for weights in (downsampled, random.lognormal(3, 2, 10_000), 1 + random.pareto(1.5, 10_000)):
        assert len(read(weighted(weights), weight="w", seed=seed).train) == 8000
