import gc
import os

import polars as pl
import pytest
from decoding import content, csv_text, read, table, values_of

from effselect.reading.building import Builder
from effselect.reading.cache import cache_bytes, cache_folder, clear_cache

TEXT = csv_text(table(id=[*"abc"]))


@pytest.fixture(autouse=True)
def builds(monkeypatch, tmp_path):
    monkeypatch.setenv("EFFSELECT_CACHE", str(tmp_path / "cache"))
    calls, write = [], Builder.write
    monkeypatch.setattr(Builder, "write", lambda *arguments: calls.append(1) or write(*arguments))
    return calls


def test_the_same_files_are_encoded_once_and_other_options_again(file, builds):
    first = read(file(TEXT))
    assert read(file(TEXT)).fingerprint == first.fingerprint
    assert len(builds) == 1
    others = [
        read(file(TEXT), **options) for options in ({"seed": 1}, {"min_count": 2}, {"test": file(TEXT, "test.csv")})
    ]
    assert len({dataset.fingerprint for dataset in (first, *others)}) == len(builds) == 4


def test_a_rewrite_with_the_same_size_and_time_is_noticed(file):
    before = (path := file(TEXT)).stat()
    read(path)
    file(TEXT.replace("b", "x"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values_of(read(path), "id") == {"a", "x", "c"}


def test_a_damaged_entry_is_built_again(file):
    dataset = read(file(TEXT))
    expected, ids = content(dataset), dataset.folder / "train-00000" / "ids.npy"
    ids.write_bytes(ids.read_bytes()[:-4] + b"\xff" * 4)
    assert content(read(file(TEXT))) == expected


def test_the_bound_evicts_the_oldest_and_spares_what_is_in_use(file, monkeypatch):
    in_use = read(file(TEXT))
    monkeypatch.setenv("EFFSELECT_CACHE_SIZE", str(int(3.5 * cache_bytes())))
    folders = [read(file(TEXT), seed=seed).folder for seed in range(1, 5)]
    gc.collect()
    read(file(TEXT))
    assert [folder.exists() for folder in (in_use.folder, *folders)] == [True, False, False, True, True]


def test_clearing_removes_only_the_caches_own_files(file):
    read(file(TEXT))
    gc.collect()
    notes = file("mine", "cache/notes/todo.txt")
    assert clear_cache() > 0
    assert (cache_bytes(), notes.read_text()) == (0, "mine")


def test_a_table_leaves_nothing_behind():
    dataset = read(pl.DataFrame(table(id=[*"abc"])))
    assert cache_folder().stat().st_mode & 0o077 == 0 or os.name == "nt"
    assert cache_bytes() > 0
    del dataset
    gc.collect()
    assert cache_bytes() == 0


def test_without_a_writable_home_the_cache_is_temporary(file, monkeypatch):
    monkeypatch.delenv("EFFSELECT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(file("", "no-folder")))
    dataset = read(file(TEXT))
    assert dataset.folder.parent.name.startswith("effselect-cache-")
