"""Several labels, numeric targets, and labels that are made of ratings."""

import json
import socket
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from decoding import encoder_of, read, schema_of

import effselect
from effselect.dataset.task import Head
from effselect.errors import InputError
from effselect.reading import read as reading
from effselect.reading.counting.leaks import field_leaks
from effselect.reading.counting.writing import SPLIT_OF_ROWS
from effselect.reading.options import DataOptions

TARGETS = {"label": "click,conversion", "regression": "watch"}


def log(rows=3000, seed=0):
    """A conversion is known only after a click."""
    random = np.random.default_rng(seed)
    item = random.integers(0, 40, rows)
    click = random.random(rows) < 0.2 + item / 200
    conversion = np.where(click, random.random(rows) < 0.1, np.nan)
    columns = {"item": item, "site": random.integers(0, 9, rows), "click": click * 1, "conversion": conversion}
    return pl.DataFrame(columns | {"watch": 1e9 + random.lognormal(size=rows)}, nan_to_null=True)


def stored(split):
    return np.concatenate([shard.labels for shard in split.shards])


def training_rows(frame, dataset):
    return frame.filter(np.load(dataset.folder / SPLIT_OF_ROWS) == 0)


@pytest.mark.parametrize("label", ["conversion,click", ["conversion", "Click"]])
def test_heads_are_the_labels_and_then_the_numbers(tmp_path, label):
    frame = log().with_columns(weight=1.0 + pl.col("site"))
    frame.write_csv(path := tmp_path / "log.csv")
    dataset = read(path, label=label, regression="watch", weight="weight")
    train, heads = training_rows(frame, dataset), dataset.task.heads
    assert heads[:2] == (Head("conversion"), Head("click"))
    assert dataset.test.task == schema_of(dataset).task == dataset.task
    assert [field.name for field in dataset.layout.fields] == ["item", "site"]
    assert heads[2].mean - 1e9 == pytest.approx(np.average(train["watch"] - 1e9, weights=train["weight"]), abs=1e-4)
    expected = np.column_stack([train["conversion"], train["click"], heads[2].scaled(train["watch"].to_numpy())])
    np.testing.assert_allclose(stored(dataset.train), expected.astype(np.float32), atol=1e-6, strict=True)
    assert dataset.occurrences.sum() == 2 * len(train)


def test_later_rows_are_scaled_as_the_training_rows_were(tmp_path):
    later = log(seed=1).with_columns(pl.col("watch") + 5)
    later.write_csv(path := tmp_path / "later.csv")
    for seed in (0, 2):  # the second must not get the first's cache entry
        first = read(log(seed=seed), **TARGETS)
        expected = first.task.scaled(later.select("click", "conversion", "watch").to_numpy()).astype(np.float32)
        np.testing.assert_allclose(next(encoder_of(first).encode(path, labelled=True)).labels, expected, atol=1e-6)
        again = reading.read(path, DataOptions(**TARGETS), schema_of(first))
        assert again.task == first.task
        np.testing.assert_allclose(stored(again.train), expected[np.load(again.folder / SPLIT_OF_ROWS) == 0], atol=1e-6)


def test_one_label_is_stored_as_bytes_and_one_number_as_a_column():
    alone = read(log().select("item", click="click").rename({"click": "a,b"}), label="a,b")
    assert (stored(alone.train).dtype, stored(alone.train).shape) == (np.uint8, (2400,))
    assert json.loads((alone.folder / "schema.json").read_text())["label"] == "a,b"
    number = stored(read(log().select("item", "watch"), label=None, regression="watch").train)
    assert (number.shape, number.std()) == ((2400, 1), pytest.approx(0.5))


@pytest.mark.parametrize(
    ("label", "positive_from"), [("rating", 4), ("rating,click", "4"), ("rating,click", ["Rating=3.75"])]
)
def test_a_rating_becomes_a_label(label, positive_from):
    frame = log().select("item", "click", rating=pl.col("site") / 2 + 1)
    dataset = read(frame, label=label, positive_from=positive_from)
    expected = training_rows(frame, dataset).with_columns(pl.col("rating") >= 4).select(label.split(","))
    np.testing.assert_array_equal(dataset.train.targets.values, expected.to_numpy())


def test_numbers_may_have_decimal_commas_and_words_for_missing(tmp_path):
    frame = log().with_columns(pl.col("watch") - 1e9)
    frame.write_csv(path := tmp_path / "log.csv", separator=";", decimal_comma=True, null_value="NA")
    np.testing.assert_allclose(stored(read(path, **TARGETS).train), stored(read(frame, **TARGETS).train), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_rare_labels_are_spread_evenly(seed):
    row = pl.int_range(pl.len())
    dataset = read(
        log().with_columns(a=row % 300 == 0, b=row % 150 == 1), label="click,a,b,conversion", ignore="watch", seed=seed
    )
    for split in (dataset.valid, dataset.test):
        assert (len(split), *stored(split)[:, 1:3].sum(axis=0)) == (300, 1, 2)


def test_given_test_rows_have_no_say_in_the_split():
    options = {"label": None, "regression": "watch", "ignore": "click,conversion"}
    one, other = (read(log(), test=log(seed=1).with_columns(pl.col("watch") + more), **options) for more in (0, 5))
    np.testing.assert_array_equal(stored(one.valid), stored(other.valid))


@pytest.mark.parametrize("label", [None, "conversion"])
def test_rows_without_any_target_have_no_weight(label, caplog):
    frame = log().with_columns(watch=pl.when(pl.col("click") == 1).then("watch")).drop("click")
    dataset = read(frame if label else frame.drop("conversion"), label=label, regression="watch")
    empty = frame["watch"].null_count()
    assert sum((~split.targets.weights.any(1)).sum() for split in (dataset.train, dataset.valid, dataset.test)) == empty
    assert f"{empty:,} of 3,000" in caplog.text


def changed(name, row, value):
    return pl.when(pl.int_range(pl.len()) == row).then(value).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ([], {"label": "conversion", "regression": []}, "'conversion' is empty, so the row has no label"),
        (changed("watch", 7, np.inf), {}, "'watch' holds 'inf'.*finite"),
        (changed("conversion", 7, 3), {}, "'conversion' holds '3.0'.*--positive-from 'conversion=4'"),
        (pl.col("conversion") * 0, {}, "'conversion' has one class only"),
        (pl.col("conversion") * None, {}, "'conversion' has no known value"),
        (pl.col("watch") * 0, {}, "'watch' has no variance"),
        (pl.col("watch") * (pl.col("item") < 30), {"time": "item"}, "'watch' has no variance in the validation"),
        (pl.col("conversion").is_null().cast(int).alias("w") + pl.col("site") * 0, {"weight": "w"}, "weight 0"),
        ([], {"label": "click,Click"}, "'click' is named twice"),
        ([], {"regression": "click"}, "'click' is named twice"),
        ([], {"numeric": "watch"}, "both --regression and --numeric"),
        ([], {"positive_from": 4}, "finds no label of ratings"),
        ([], {"positive_from": "watch=4"}, "not in --label"),
        ([], {"positive_from": "click=high"}, "takes a number"),
    ],
)
def test_unusable_targets_are_refused_by_name(change, options, message):
    with pytest.raises(InputError, match=message):
        read(log().with_columns(change), **TARGETS | options)


@pytest.mark.parametrize(
    ("leak", "target"), [(pl.col("conversion").fill_null(0) * 5, "conversion"), ((pl.col("watch") - 1e9) / 7, "watch")]
)
def test_a_leak_of_any_head_is_refused(leak, target):
    frame = log().with_columns(outcome=leak)
    with pytest.raises(InputError, match=f"'{target}'.*'outcome'(?s:.*)--ignore outcome$"):
        read(frame, **TARGETS | {"label": "conversion,click"})
    leaks = field_leaks(read(frame, **TARGETS, allow_leak="outcome"))
    assert [name for name, found in leaks.items() if found.is_likely] == ["outcome"]


ON_RANKS = """
import sys
from effselect import ranks
from effselect.reading.options import DataOptions
from effselect.reading.read import read, rows_digest
import numpy as np

with ranks.joined():
    dataset = read(sys.argv[1], DataOptions(label="click,conversion", regression="watch", min_count=1))
    targets = np.concatenate([shard.labels for shard in dataset.train.shards])
    np.savez(f"{sys.argv[2]}{ranks.own()}", targets, dataset.occurrences, rows_digest(dataset), str(dataset.task))
"""


def test_two_ranks_read_what_one_does(tmp_path):
    frame = log().with_columns(tags=pl.format("[{}, {}]", "item", "site")).sort("click")
    (folder := tmp_path / "log").mkdir()
    frame[:1500].write_csv(folder / "1.csv")  # no conversion is known here
    frame[1500:].write_csv(folder / "2.csv")
    (script := tmp_path / "rank.py").write_text(ON_RANKS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*launcher, f"--master-port={port}", script, folder, tmp_path / "found"], check=True, timeout=150)
    alone = read(folder, **TARGETS)
    for rank in (0, 1):
        expected = [stored(alone.train), alone.occurrences, reading.rows_digest(alone), str(alone.task)]
        np.testing.assert_equal(list(np.load(tmp_path / f"found{rank}.npz").values()), expected)


def test_numbers_whose_order_matters_to_any_head_are_numeric():
    cents = np.random.default_rng(5).integers(100, 9000, 3000)
    frame = log().with_columns(pl.col("watch") + cents / 3000, cents=cents)
    inspection = effselect.inspect(frame, **TARGETS)
    roles = dict(inspection.columns.select("column", "role").rows())
    assert [roles[name] for name in ("conversion", "watch", "cents")] == ["label", "numeric target", "numeric, in bins"]
    conversions = inspection.targets.filter(target="conversion")
    assert (conversions["known"].sum(), conversions["positives"].sum()) == (
        frame["click"].sum(),
        frame["conversion"].sum(),
    )
    assert "conversion: " in str(inspection)


def test_a_field_that_explains_most_of_a_number_is_no_leak():
    random = np.random.default_rng(0)
    item = random.integers(0, 30, 4000)
    frame = pl.DataFrame({"item": item, "price": np.linspace(-500, 500, 30)[item] + random.normal(0, 75, 4000)})
    dataset = read(frame, label=None, regression="price")
    assert field_leaks(dataset)["item"].auc > 0.98
