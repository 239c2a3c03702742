"""For `make test-serving`: the bundle of a stored run predicts as that did, where nothing of training is installed."""

import csv
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import effselect.serving

FORMATS = Path(__file__).parents[1] / "formats"

assert not any(map(find_spec, ("torch", "numba", "polars")))
with (FORMATS / "1/rows.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
expected = np.loadtxt(FORMATS / "2/codes.csv", delimiter=",", skiprows=1)
np.testing.assert_allclose(effselect.serving.load(sys.argv[1]).predict(rows), expected, rtol=1e-5, strict=True)
