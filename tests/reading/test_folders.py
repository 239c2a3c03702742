import json

import deltalake
import polars as pl
import pytest
from decoding import content, csv_text, encoder_of, read, schema_of, table, values_of

from effselect import InputError
from effselect.reading.options import DataOptions
from effselect.reading.sources import inputs_by_split

SHOPS = ["007", "7", "a b/c%=", None]
ROWS = pl.DataFrame(table(item=[*"abcdefg"], shop=SHOPS)).sort("shop", nulls_last=True, maintain_order=True)


def ids(dataset, data):
    return sorted(row for shard in encoder_of(dataset).encode(data) for row in shard.ids.tolist())


def fields(dataset):
    return [field.name for field in dataset.layout.fields]


@pytest.fixture(params=["parquet", "csv", "delta"])
def shops(request, tmp_path):
    """ROWS, partitioned by shop."""
    folder = tmp_path / "shops"
    if request.param == "delta":
        deltalake.write_deltalake(folder, ROWS.with_columns(item=pl.lit("removed")).to_arrow(), partition_by="shop")
        deltalake.write_deltalake(folder, ROWS.to_arrow(), partition_by="shop", mode="overwrite")
        return folder
    ROWS.to_pandas().to_parquet(folder, partition_cols=["shop"])
    for part in list(folder.rglob("*.parquet")) if request.param == "csv" else ():
        pl.read_parquet(part, hive_partitioning=False).write_csv(part.with_suffix(".csv"))
        part.unlink()
    return folder


def test_partition_folders_are_columns_however_the_table_is_named(shops):
    for data in (shops, f"{shops}/**", f"{shops}/shop=*/*", sorted(shops.glob("shop=*/*"))):
        dataset = read(data)
        assert values_of(dataset, "shop") == set(SHOPS)
        assert values_of(dataset, "item") == set("abcdefg")
        assert ids(dataset, data) == ids(dataset, ROWS)
    assert ids(dataset, shops / "shop=007") == ids(dataset, ROWS.filter(shop="007"))
    assert ids(dataset, inputs_by_split(shops, DataOptions())["train"]) == ids(dataset, ROWS)


def test_a_key_that_the_named_path_spells_out_is_no_feature(file):
    assert fields(read(file(ROWS.write_csv(), "seed=1/clicks.csv").parent)) == ["item", "shop"]


def test_a_renamed_partition_is_not_taken_from_the_cache(file, tmp_path):
    file(ROWS.write_csv(), "table/land=de/part-0.csv")
    assert values_of(read(tmp_path / "table"), "land") == {"de"}
    (tmp_path / "table/land=de").rename(tmp_path / "table/land=fr")
    assert values_of(read(tmp_path / "table"), "land") == {"fr"}


def test_a_partitioned_label_and_a_key_that_the_files_hold_too(tmp_path):
    for (click, shop), rows in ROWS.group_by("click", "shop"):
        (folder := tmp_path / f"table/click={click}/Shop={SHOPS.index(shop)}").mkdir(parents=True)
        rows.drop("click").write_parquet(folder / "000000_0")
    dataset = read(tmp_path / "table")
    assert (fields(dataset), values_of(dataset, "shop")) == (["item", "shop"], set(SHOPS))
    assert sum(split.labels.sum() for split in (dataset.train, dataset.valid, dataset.test)) == ROWS["click"].sum()


def test_a_partition_key_can_be_the_time(file, tmp_path):
    for day in range(1, 11):
        (folder := tmp_path / f"table/dt=2026-03-{day:02} 00%3A00%3A00").mkdir(parents=True)
        ROWS.write_parquet(folder / "part-0.parquet")
    dataset = read(tmp_path / "table", time="dt")
    assert (schema_of(dataset).split, len(dataset.train)) == ("time", 8 * len(ROWS))


def test_empty_parts_and_side_files_change_nothing(file, tmp_path):
    for name in ("schema.pbtxt", "a_$folder$", "README.md", "metadata.json", "_temporary/0/part-9.parquet"):
        folder = file("no data", f"table/{name}").parents[name.count("/")]
    file("", "table/part-0.csv")
    file(ROWS.clear().write_csv(), "table/part-1.csv")
    ROWS.clear().write_parquet(folder / "part-2.parquet")
    ROWS.write_parquet(folder / "part-3.parquet")
    file(ROWS.write_csv(), "table/part-4.csv")
    clean = content(read([ROWS, ROWS]))
    for data in (folder, f"{folder}/**", f"{folder}/**/*.*", sorted(folder.glob("part-*"))):
        assert content(read(data)) == clean
    with pytest.raises(InputError, match="no rows"):
        read(f"{folder}/part-[012].*")


def test_a_delta_column_that_was_added_later_is_missing_in_older_rows(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", ROWS.to_arrow())
    later = ROWS.with_columns(tags=pl.concat_list("item"))
    deltalake.write_deltalake(tmp_path / "t", later.to_arrow(), mode="append", schema_mode="merge")
    dataset = read(tmp_path / "t")
    assert values_of(dataset, "tags") == {None, *"abcdefg"}
    assert dataset.layout.fields[-1].multi_valued


def changed_delta_table(folder, change):
    deltalake.write_deltalake(folder, ROWS.to_arrow(), configuration={"delta.enableDeletionVectors": "true"})
    log = next(folder.glob("_delta_log/*.json"))
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    change(next(action["add"] for action in actions if "add" in action))
    log.write_text("\n".join(map(json.dumps, actions)))
    return folder


def test_delta_tables_that_would_be_misread_are_refused_by_name(tmp_path):
    assert content(read(changed_delta_table(tmp_path / "no deletions", lambda add: None))) == content(read(ROWS))
    # A roaring bitmap of row 0, in Z85.
    vector = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg00000",
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    deltalake.write_deltalake(tmp_path / "mapped", ROWS.to_arrow(), configuration={"delta.columnMapping.mode": "name"})
    for folder, message in (
        (changed_delta_table(tmp_path / "a", lambda add: add.update(deletionVector=vector)), "with deletion vectors"),
        (changed_delta_table(tmp_path / "b", lambda add: add.update(path="gone.parquet")), "gone.parquet is missing"),
        (tmp_path / "mapped", "with column mapping"),
    ):
        with pytest.raises(InputError, match=message):
            read(folder)


@pytest.mark.parametrize(("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a.commit", "Hudi")])
def test_other_logged_tables_are_refused_by_name(marker, name, file, tmp_path):
    file("{}", f"table/{marker}")
    ROWS.write_parquet(file("", "table/data/part-0.parquet"))
    for data in ("table", "table/data", "table/**/*.parquet"):
        with pytest.raises(InputError, match=f"{name} table"):
            read(tmp_path / data)


@pytest.mark.parametrize("layout", ["{}.csv", "criteo_{}_0.csv", "{}/part-0.csv", "{}.txt"])
def test_a_presets_folder_keeps_its_published_split(layout, file, tmp_path):
    names = [*(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    for split, rows in (("train", 100), ("valid", 30), ("test", 40)):
        file(csv_text(table(rows, **dict.fromkeys(names, ("1", "2")))), "set/" + layout.format(split))
    dataset = read(tmp_path / "set", preset="criteo")
    assert [len(dataset.train), len(dataset.valid), len(dataset.test)] == [100, 30, 40]


def test_a_challenges_test_file_without_labels_stays_out(samples, file, tmp_path):
    lines = (samples / "criteo/train.txt").read_text().splitlines(keepends=True)[:300]
    file("".join(lines), "set/train.txt")
    file("".join(line[2:] for line in lines), "set/test.txt")
    file(b"PK", "set/valid.zip")
    assert list(inputs_by_split(tmp_path / "set", DataOptions(preset="criteo"))) == ["train"]
