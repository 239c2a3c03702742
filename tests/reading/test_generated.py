import numpy as np
import polars as pl

from effselect.reading.generated import ClickGenerator, GeneratedField, Interaction

FIELDS = (
    GeneratedField("item", 10, effect=1.0),
    GeneratedField("copy", 10, copy_of="item"),
    GeneratedField("a", 4, 0.0),
    GeneratedField("b", 4, 1.0),
    GeneratedField("noise", 100_000),
)
GENERATOR = ClickGenerator(FIELDS, (Interaction(("a", "b"), 1.0),))


def test_the_seed_fixes_the_rows_in_memory_and_on_disk(tmp_path):
    GENERATOR.write_csv(tmp_path / "clicks.csv", 500)
    assert pl.read_csv(tmp_path / "clicks.csv", infer_schema=False).equals(GENERATOR.frame(500).cast(pl.String))
    assert not ClickGenerator(FIELDS, seed=1).frame(500)["noise"].equals(GENERATOR.frame(500)["noise"])


def test_click_rates_follow_the_stated_effects():
    frame, ranks = (
        GENERATOR.frame(200_000),
        {"item": np.array([0, 0, 1]), "a": np.array([0, 1, 2]), "b": np.array([0, 1, 0])},
    )
    for row, logit in enumerate(GENERATOR.logits(ranks)):
        clicks = frame.filter(**{name: GENERATOR.text(name, drawn)[row] for name, drawn in ranks.items()})["click"]
        assert abs(clicks.mean() - 1 / (1 + np.exp(-logit))) < 2 / len(clicks) ** 0.5


def test_copies_repeat_a_field_and_tails_are_long():
    frame = GENERATOR.frame(20_000)
    assert frame.n_unique(["item", "copy"]) == 10
    assert not set(frame["item"]) & set(frame["copy"])
    counts = frame["noise"].value_counts()["count"]
    assert counts.max() > 1000
    assert (counts == 1).mean() > 0.5
