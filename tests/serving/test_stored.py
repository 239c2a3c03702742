"""Every stored run that has a model becomes a bundle that predicts as it does."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import effselect
import effselect.serving

FORMATS = Path(__file__).parents[1] / "formats"
ROWS = pl.read_csv(FORMATS / "1/rows.csv", infer_schema=False).to_dicts()


@pytest.mark.parametrize(
    "name", ["1/select", "1/refresh", "1/interactions", "1/targets", "2/codes", "2/rows", "2/base"]
)
def test_a_stored_run_is_served(name, tmp_path):
    run = effselect.load(FORMATS / name)
    effselect.export(run, to="bundle", out=tmp_path / "bundle")
    bundle = effselect.serving.load(tmp_path / "bundle")
    for rows in (ROWS, ROWS[0]):
        np.testing.assert_allclose(bundle.predict(rows), run.predict(rows), rtol=1e-5, atol=1e-5, strict=True)
