from datetime import datetime, timedelta

import polars as pl
import pytest
from decoding import content, csv_text, decoded, encoder_of, labels, read, schema_of, table, values_of

from effselect import InputError
from effselect.reading.presets.catalog import PRESETS


def sizes(dataset):
    return [len(split) for split in (dataset.train, dataset.valid, dataset.test)]


def training_column(frame, preset, field):
    dataset = read(frame, preset=preset, valid=frame[:4], test=frame[4:8])
    return [row[field] for row in decoded(dataset, dataset.train)]


def preset_table(preset, rows=140, **columns):
    return table(rows, **{rule.column: ["1"] for rule in PRESETS[preset].fields} | columns)


def test_criteo_counters_and_both_of_its_layouts(file):
    counters = {"": None, "-1": "-1", "0": "0", "2": "2", "3": "1", "5.0": "2", "10": "5", "100": "21", "1000": "47"}
    columns = preset_table("criteo", I1=[*counters])
    assert training_column(pl.DataFrame(columns), "criteo", "I1")[:9] == [*counters.values()]
    raw = file(csv_text(columns, "\t").partition("\n")[2], "train.txt")
    dataset = read(raw, preset="criteo")
    assert content(dataset) == content(read(file(csv_text(columns).replace("click", "Label")), preset="criteo"))
    unlabelled = file("".join(line[2:] for line in raw.read_text().splitlines(keepends=True)), "test.txt")
    assert (
        next(encoder_of(dataset).encode(unlabelled)).ids.tolist() == next(encoder_of(dataset).encode(raw)).ids.tolist()
    )


def test_avazu_hours_equal_the_calendar():
    times = [datetime(2011, 12, 20) + timedelta(hours=101 * step) for step in range(400)]
    frame = pl.DataFrame(preset_table("avazu", 400, hour=[f"{time:%y%m%d%H}" for time in times]))
    assert training_column(frame, "avazu", "hour") == [str(time.hour) for time in times]
    assert training_column(frame, "avazu", "weekday") == [f"{time:%w}" for time in times]
    assert training_column(frame, "avazu", "weekend") == [str(int(time.weekday() > 4)) for time in times]


def test_ipinyou_prices_and_split(file, tmp_path):
    columns = preset_table("ipinyou", slotprice=[0, 1, 10, 11, 50, 51, 100, 101], usertag=["leak"])
    prices = training_column(pl.DataFrame(columns), "ipinyou", "slotprice")[:8]
    assert [prices.index(price) for price in prices] == [0, 1, 1, 3, 3, 5, 5, 7]
    for name in ("train", "test"):
        file(csv_text(columns, "\t"), f"{name}.log.txt")
    dataset = read(tmp_path, preset="ipinyou")
    assert (len(dataset.layout.fields), sizes(dataset)) == (16, [120, 20, 140])


def test_the_raw_pair_of_ali_ccp(file, tmp_path):
    def features(*pairs):
        return f"{len(pairs)}," + "\x01".join(f"{field}\x02{value}\x031.0" for field, value in pairs)

    for split, clicks in (("train", labels(100)), ("test", labels(200)[100:])):
        rows = [f"{n},{click},0,u{n % 2},{features((205, n % 3))}\n" for n, click in enumerate(clicks)]
        file("".join(rows) + f"100,0,1,u0,{features((205, 'unclicked'))}\n", f"sample_skeleton_{split}.csv")
        file(
            f"u0,{features((101, 7), ('109_14', 1), ('109_14', 2))}\nu1,{features((101, 8))}\n",
            f"common_features_{split}.csv",
        )
    dataset = read(tmp_path, preset="ali-ccp")
    assert (len(dataset.layout.fields), sizes(dataset)) == (23, [100, 50, 50])
    rows = [(row["205"], row["101"], row["109_14"], row["301"]) for row in decoded(dataset, dataset.train)]
    assert rows[:2] == [("0", "7", "2", None), ("1", "8", None, None)]
    assert values_of(dataset, "205") == {"0", "1", "2"}


def test_movielens_joins_users_and_takes_ratings_above_three(file, tmp_path):
    file("".join(f"{1 + n % 2}::{n % 7}::{3 + click}::{n}\n" for n, click in enumerate(labels(100))), "ratings.dat")
    file("1::F::1::10::48067\n2::M::56::16::70072\n", "users.dat")
    dataset = read(tmp_path, preset="ml-1m")
    assert sum(split.labels.sum() for split in (dataset.train, dataset.valid, dataset.test)) == sum(labels(100))
    users = {(row["user"], row["gender"], row["age"], row["occupation"]) for row in decoded(dataset, dataset.train)}
    assert users == {("1", "F", "1", "10"), ("2", "M", "56", "16")}
    file("1::F::1::10::48067\n", "users.dat")
    with pytest.raises(InputError, match=r"line 2.*users\.dat does not list"):
        read(tmp_path, preset="ml-1m")


@pytest.mark.parametrize(
    ("preset", "fields", "rows"),
    [("criteo", 39, 86_149), ("avazu", 24, 52_770), ("ipinyou", 16, 10_000), ("ali-ccp", 31, 200)],
)
def test_real_samples(samples, preset, fields, rows):
    dataset = read(samples / preset, preset=preset)
    assert (len(dataset.layout.fields), sum(sizes(dataset))) == (fields, rows)
    assert schema_of(dataset).split != "time"
