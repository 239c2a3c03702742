import shutil

import numpy as np
import polars as pl
import pytest
from decoding import read
from hypothesis import given, settings
from hypothesis import strategies as st

from effselect import InputError
from effselect.reading.splits.events import event_keys

ROWS = 4000


def events(rows=ROWS, seed=0, items=200, rate=-1, **cardinalities):
    """Clicks that follow the item. `request` tells the events apart."""
    random = np.random.default_rng(seed)
    item = random.integers(0, items, rows)
    columns = {name: [f"v{n}" for n in random.integers(0, size, rows)] for name, size in cardinalities.items()}
    clicks = random.random(rows) < 1 / (1 + np.exp(-rate - np.sin(item)))
    requests = [f"r{seed}-{n}" for n in range(rows)]
    return pl.DataFrame({"item": [f"i{n}" for n in item], **columns, "request": requests, "click": clicks.astype(int)})


def shuffled(*frames):
    return pl.concat(frames).sample(fraction=1, shuffle=True, seed=0)


def sizes(dataset):
    return [len(split) for split in (dataset.train, dataset.valid, dataset.test)]


@pytest.mark.parametrize("options", [{}, {"ignore": "request"}, {"ignore": "request", "min_count": 2}])
@pytest.mark.parametrize(
    "deliver",
    [lambda log: pl.concat([log] * 3), lambda log: shuffled(log, log, log), lambda log: shuffled(log, log[:200])],
)
def test_each_event_counts_once(deliver, options, caplog):
    dataset = read(deliver(events()), **options)
    assert sizes(dataset) == [3200, 400, 400]
    assert "copies of earlier ones are left out" in caplog.text
    if not options:
        assert len(np.unique(np.concatenate(list(event_keys(dataset).values())))) == ROWS


def test_a_second_delivery_leaves_the_split_of_the_first():
    log = events(tags=5).with_columns(pl.concat_list("tags", "item"), price=np.random.default_rng(0).random(ROWS))
    once, twice = (event_keys(read(rows.drop("request"))) for rows in (log, pl.concat([log, log[500:900]])))
    for split, keys in once.items():
        np.testing.assert_array_equal(twice[split], keys)


def test_copies_are_found_among_common_rows():
    log = events(items=5, slot=4).drop("request")
    assert sum(sizes(read(shuffled(log, log)))) == ROWS
    assert sum(sizes(read(pl.concat([log, log[1000:1500]])))) == pytest.approx(ROWS, abs=5)


def test_copies_are_found_despite_their_own_row_numbers():
    rows = shuffled(events(), events()).with_row_index("number")
    assert sum(sizes(read(rows, ignore="number"))) == ROWS


def test_copies_count_once_in_a_split_by_time_and_a_row_at_another_time_is_another_event():
    log = events().with_columns(when=np.arange(ROWS) // 10)
    assert sum(sizes(read(shuffled(log, log), time="when"))) == ROWS
    assert sum(sizes(read(shuffled(log, log.with_columns(pl.col("when") + 1)), time="when"))) == 2 * ROWS


@settings(max_examples=25)
@given(
    st.integers(0, 99), st.sampled_from([2, 30, 2000]), st.sampled_from([1, 5, 300]), st.integers(-4, 0), st.booleans()
)
def test_equal_rows_of_different_events_all_stay(seed, items, users, rate, is_sorted):
    log, test = (events(rows, seed + rows, items, rate, user=users).drop("request") for rows in (ROWS, 1000))
    log = log.with_columns(country=pl.col("user")).sort("click", "item") if is_sorted else log
    assert sizes(read(log, test=test.with_columns(country=pl.col("user")))) == [3600, 400, 1000]


def test_real_logs_with_few_columns_keep_every_row(samples):
    for path, label, columns in (
        ("avazu/train.csv", "click", ["device_ip", "device_model", "site_id", "C14"]),
        ("talkingdata/train_sample.csv", "is_attributed", ["ip", "app", "device", "os", "channel"]),
    ):
        rows = pl.read_csv(samples / path, columns=[label, *columns])
        assert sum(sizes(read(rows[:-9000], test=rows[-9000:], label=label, categorical=columns))) == len(rows)


@pytest.mark.parametrize("option", ["valid", "test"])
@pytest.mark.parametrize("ignore", [(), "request"])
def test_training_rows_are_refused_as_held_out_rows(option, ignore, tmp_path):
    log = events().with_columns(price=np.random.default_rng(0).random(ROWS))
    log.write_csv(train := tmp_path / "train.csv")
    shuffled(log)[:300].select(reversed(log.columns)).write_parquet(part := tmp_path / "part.parquet")
    for copy in (shutil.copy(train, tmp_path / "other.csv"), part, log):
        with pytest.raises(InputError, match=f"rows of --{option} are copies of rows of DATA"):
            read(train, ignore=ignore, **{option: copy})


def test_common_rows_are_refused_as_held_out_rows_too():
    log = events(items=5, slot=4).drop("request")
    for copy in (shuffled(log), log[-400:]):
        with pytest.raises(InputError, match="rows of --test are copies of rows of DATA"):
            read(log, test=copy)


def test_validation_rows_are_refused_as_test_rows():
    with pytest.raises(InputError, match="500 of the 500 rows of --test are copies of rows of --valid"):
        read(events(), valid=events(500, 1), test=events(500, 1))


def test_a_small_overlap_is_left_out_of_the_test_rows(caplog):
    assert sizes(read(events(), test=shuffled(events()[:50], events(1000, 1)))) == [3600, 400, 1000]
    assert "50 of --test" in caplog.text


def drawn(rows=8000, noise=0.0, users=100):
    """Independent events with columns that others settle, and a label that the row all but settles."""
    random = np.random.default_rng(1)
    user, item = random.integers(0, users, rows), random.integers(0, 60, rows)
    columns = {"country": user % 10, "device": user % 3, "category": item % 6, "match": (user + 2 * item) % 5}
    clicks = ((user + item) % 2 == 0) ^ (random.random(rows) < noise)
    return pl.DataFrame({"user": user, "item": item, **columns, "click": clicks.astype(int)})


@pytest.mark.parametrize("noise", [0, 0.02, 0.05])
@pytest.mark.parametrize("users", [100, 1000])
def test_events_with_settled_columns_and_an_easy_label_all_stay(noise, users):
    log = drawn(noise=noise, users=users)
    assert sum(sizes(read(log.with_row_index("number")))) == 8000
    assert sizes(read(log[:6000], test=log[6000:])) == [5400, 600, 2000]


def test_visits_of_users_whose_attributes_settle_the_label_all_stay():
    user = np.random.default_rng(0).integers(0, 2000, 8000)
    log = pl.DataFrame({"user": user, **{f"by{n}": user % n for n in (7, 11, 13, 17)}, "click": user % 2})
    assert sum(sizes(read(log, allow_leak="user"))) == 8000


@pytest.mark.parametrize("periods", [(50, 37), (100, 60), (200, 7)])
def test_values_that_are_dealt_in_turn_all_stay(periods):
    user, item = (np.arange(5000) % period for period in periods)
    log = pl.DataFrame({"user": user, "item": item, "category": item % 6, "click": (user + item) % 3 == 0})
    for rows in (log, shuffled(log)):
        assert sum(sizes(read(rows, allow_leak=log.columns[:3]))) == 5000


BOOKKEEPING = {
    "number": np.arange(3 * ROWS),
    "batch": np.repeat(list("abc"), ROWS),
    "dt": np.repeat(["2025-01-01", "2025-01-02", "2025-01-03"], ROWS),
    "ingested_at": 1_700_000_000 + np.arange(3 * ROWS),
}


@pytest.mark.parametrize("names", [*([name] for name in BOOKKEEPING), ["number", "batch", "ingested_at"]])
@pytest.mark.parametrize("deliver", [lambda log: pl.concat([log] * 3), lambda log: shuffled(log, log, log)])
def test_copies_are_found_whatever_their_delivery_added(names, deliver):
    rows = deliver(events(user=900).drop("request")).with_columns(**{name: BOOKKEEPING[name] for name in names})
    assert sum(sizes(read(rows))) == pytest.approx(ROWS, abs=40)  # 44 pairs of events are equal by chance


def test_one_file_in_several_partitions_counts_once(tmp_path):
    for day in (1, 2, 3):
        (folder := tmp_path / f"dt=2025-01-0{day}" / f"load={day}").mkdir(parents=True)
        events().write_parquet(folder / "part.parquet")
    assert sizes(read(tmp_path)) == [3200, 400, 400]
    assert sum(sizes(read(tmp_path, ignore="dt"))) == ROWS


def test_many_deliveries_count_once():
    assert sizes(read(shuffled(*[events()] * 40))) == [3200, 400, 400]
