import numpy as np
import polars as pl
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
