import numpy as np
import polars as pl
import pytest
from decoding import read, schema_of

from effselect.reading import read as reading
from effselect.reading.options import DataOptions
from effselect.reading.splits.events import event_keys, event_times


def log(rows=600):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user": [f"u{n}" for n in random.integers(0, 300, rows)],
            "tags": [random.integers(0, 400, n % 3).tolist() for n in range(rows)],
            "price": random.random(rows),
            "when": np.arange(rows),
            "click": random.integers(0, 2, rows),
        }
    )


def all_keys(dataset):
    return sorted(np.concatenate(list(event_keys(dataset).values())).tolist())


def test_an_event_keeps_its_key_when_it_is_read_again(tmp_path):
    first = read(log(), time="when")
    log().sample(fraction=1, shuffle=True, seed=0).write_parquet(path := tmp_path / "rows.parquet")
    again = reading.read(path, DataOptions(label="click", seed=3), schema_of(first), every_value=True)
    assert all_keys(again) == all_keys(first)
    assert len(set(all_keys(first))) == 600


def test_the_label_the_time_and_each_field_change_the_key():
    first = read(log(), time="when")
    for change in (1 - pl.col("click"), pl.col("when") + 1000, pl.col("user") + "x", pl.col("tags").list.concat(7)):
        changed = log().with_columns(change.alias(change.meta.root_names()[0]))
        again = reading.read(changed, DataOptions(label="click"), schema_of(first))
        assert not set(all_keys(again)) & set(all_keys(first))


def test_times_follow_the_rows_of_each_split():
    times = event_times(read(log(), time="when"))
    assert np.concatenate([times["train"], times["valid"], times["test"]]).tolist() == list(range(600))
    assert event_times(read(log().drop("when"))) is None


def dated_log():
    return log().with_columns(when=(pl.date(2026, 3, 1) + pl.duration(days=pl.col("when") // 20)).dt.to_string())


@pytest.mark.parametrize("declared", [{"time": "when"}, {}])
def test_an_event_has_one_key_however_the_rows_are_split(declared):
    rows = dated_log().drop("price")  # its bins would follow the training rows
    by_time = read(rows, **declared)
    assert schema_of(by_time).split == "time"
    for other in (
        read(rows, split="random", **declared),
        read(rows[:500], valid=rows[500:], **declared),
        read(rows[:400], valid=rows[400:500], test=rows[500:], **declared),
    ):
        assert all_keys(other) == all_keys(by_time)


def test_keys_hold_after_a_day_of_one_date():
    rows = log().with_columns(when=pl.lit("2026-03-01"))
    first = read(rows)
    assert (schema_of(first).time, schema_of(first).split) == ("when", "random")
    assert all_keys(reading.read(rows, DataOptions(label="click"), schema_of(first))) == all_keys(first)


def test_a_time_that_no_split_depends_on_may_be_absent_or_unreadable():
    rows = dated_log()
    broken = rows[400:500].with_columns(when=pl.when(pl.int_range(100) > 0).then("when").otherwise(pl.lit("soon")))
    for valid, unknown in ((broken, 1), (broken.drop("when"), 100)):
        times = event_times(read(rows[:400], time="when", valid=valid))
        assert [np.isnan(times[split]).sum() for split in ("train", "valid", "test")] == [0, unknown, 0]


def test_times_do_not_order_rows_that_were_asked_to_be_split_otherwise():
    assert event_times(read(dated_log(), split="random")) is None
    assert event_times(read(log().with_columns(when=pl.lit("2026-03-01")))) is not None


def test_rows_read_a_stretch_at_a_time_give_the_same_keys_and_cells(monkeypatch):
    dataset = read(log(), time="when")
    keys, rows = all_keys(dataset), dataset.train.spread_rows(200)
    for module in ("dataset.split", "reading.splits.events"):
        monkeypatch.setattr(f"effselect.{module}.MAPPED_CELLS", 150)
    assert all_keys(dataset) == keys
    fetched, whole = (
        sorted(zip(batch.cells, batch.ids, batch.shares, strict=True))
        for batch in (dataset.train.fetched(rows), dataset.train.batch(rows))
    )
    assert fetched == whole
