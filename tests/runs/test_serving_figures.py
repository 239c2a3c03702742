"""The bytes and the latency that a run states, against its bundle's."""

import json
import shutil

import pytest
from planted import GENERATOR, QUICK, clicks

import effselect
from effselect.runs.exports.exact_lookup import lookup_of
from effselect.runs.record import seal
from effselect.runs.wording import size_text


@pytest.fixture(scope="module")
def run():
    return effselect.select(clicks(), **QUICK, keep="10kB")


def test_a_budget_in_bytes_and_the_stated_bytes_are_those_of_the_lookup(run):
    for each in (run, effselect.select(GENERATOR.frame(4000, day=1), previous=run)):
        built, sizes = lookup_of(each).nbytes, each.record["bytes"]["selected"]
        assert 9500 < built <= 10_000
        assert sizes["lookup"] == pytest.approx(built, rel=0.01)
        assert each.record["seconds"]["one_row"] > 0
        total = size_text(sizes["weights"] - sizes["table"] + sizes["lookup"])
        assert f"Serving takes about {total}" in each.report.read_text()


def test_a_stored_budget_for_the_table_alone_keeps_its_rows(run, tmp_path):
    shutil.copytree(run.path, folder := tmp_path / "run")
    record = json.loads((folder / "run.json").read_bytes())
    record["settings"]["keep"] = f"{record['bytes']['selected']['table']}B"
    del record["bytes"]["selected"]["lookup"], record["checksum"]
    (folder / "run.json").unlink()
    seal(folder, record)
    assert len(effselect.select(GENERATOR.frame(4000, day=1), previous=folder).vocabulary) == len(run.vocabulary)
