"""The tables of test vectors in docs/lookup.md hold for the code."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup
from effselect.reading.key_encoder import KeyEncoder
from effselect.reading.schema import TRANSFORMS, FieldRule, Schema, TargetRule

PAGE = (Path(__file__).parents[2] / "docs" / "lookup.md").read_text(encoding="utf-8")


def table(header):
    """For each cell of each row, what it has between backticks."""
    lines = PAGE.split(f"\n{header}\n")[1].split("\n\n")[0].splitlines()[1:]
    return [[re.findall("`(.*?)`", cell) for cell in line.split(" | ")] for line in lines]


CELLS = table("| Field | Cell | Values | Keys |")
TENSORS = {form: bytes.fromhex(tensor) for (form,), (tensor,) in table("| Form | Tensor |")}
CODES = [[cell for (cell,) in row] for row in table("| Form | Vocabulary | Key | Tier | Numbers | Vector |")]


@pytest.mark.parametrize(("field", "cell", "values", "keys"), CELLS)
def test_a_cell_gives_its_values_and_keys(field, cell, values, keys):
    rule = FieldRule(name="x", column="x", vocabulary="x", **json.loads(*field))
    (shard,) = KeyEncoder(Schema(fields=(rule,), targets=(TargetRule(column="y"),))).encode({"x": json.loads(*cell)})
    found = shard.keys[shard.lists[0].ids if rule.multi_valued else shard.ids[0]]
    assert found.tolist() == value_keys(map(json.loads, values)).tolist() == [int(key, 16) for key in keys]


def test_every_transform_has_a_vector():
    assert {json.loads(*field).get("transform", "text") for field, *_ in CELLS} == set(TRANSFORMS)


@pytest.mark.parametrize(("form", "vocabulary", "key", "tier", "numbers", "vector"), CODES)
def test_a_key_gives_its_code_and_vector(form, vocabulary, key, tier, numbers, vector):
    lookup = Lookup(save({"1": np.frombuffer(TENSORS[form], np.uint8)}))
    vocabulary, key, tier, numbers = int(vocabulary), int(key, 16), int(tier), np.array([json.loads(numbers)])
    assert (lookup.form, lookup.tiers(vocabulary, key)) == (form, tier)
    for found in (lookup.vectors(vocabulary, key), *lookup.codebooks[vocabulary].vectors([tier], numbers)):
        np.testing.assert_allclose(found, json.loads(vector), atol=1e-5)
