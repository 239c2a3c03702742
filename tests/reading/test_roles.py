import shlex

import numpy as np
import polars as pl
import pytest
from decoding import content, read, schema_of

import effselect
from effselect import InputError
from effselect.reading.counting.leaks import field_leaks
from effselect.reading.generated import ClickGenerator

ROWS = 6000
POSITION = np.arange(ROWS)
LEVEL, NOISE = np.random.default_rng(1).random((2, ROWS))
ITEM = np.random.default_rng(2).integers(0, 150, ROWS)
DAYS = np.datetime64("2026-03-01") + POSITION // 300
OLD_DATES = np.datetime64("2020-01-01") + (LEVEL * 1000).astype(int)
SHUFFLED = np.random.default_rng(3).permutation(ROWS)
OWN_EFFECT = np.random.default_rng(4).normal(0, 0.8, 150)[ITEM]


def clicks(effect=0.0, **columns):
    chance = 1 / (1 + np.exp(1 - OWN_EFFECT - effect))
    click = (np.random.default_rng(0).random(ROWS) < chance).astype(int)
    return pl.DataFrame({"item": [f"i{n}" for n in ITEM], **columns, "click": click})


def inspected(frame, **options):
    return effselect.inspect(frame, label="click", **options)


def roles(inspection):
    return dict(inspection.columns.select("column", "role").rows())


def compact(dates, pattern="%Y%m%d"):
    return pl.Series(dates).cast(pl.Datetime).dt.to_string(pattern).cast(pl.Int64)


@pytest.mark.parametrize(
    ("effect", "cells", "role"),
    [
        (4 * LEVEL - 2, (LEVEL * 50_000).astype(int), "numeric, in bins"),
        (LEVEL - 0.5, np.exp(12 * LEVEL).astype(int), "numeric, in bins"),
        (8 * (LEVEL - 0.5) ** 2, (LEVEL * 300).astype(int) * 100 + 99, "numeric, in bins"),
        (ITEM / 40 - 2, ITEM // 2 * 250, "numeric, in bins"),  # the item's price
        (2.0 * (LEVEL < 0.2), (LEVEL * 50_000).astype(int), "numeric, in bins"),  # a step among prices
        (2.0 * (LEVEL < 0.2), (LEVEL * 300).astype(int) * 100 + 99, "numeric, in bins"),
        (2 * LEVEL - 1, (LEVEL * 200).astype(int), "numeric, in bins"),
        (2.5 * (LEVEL < 0.05), (LEVEL * 400).astype(int), "ids"),  # the first ids are special
        (2.0 * (LEVEL < 0.5), 1 + (LEVEL * 200).astype(int), "ids"),
        (0, 1_600_000_000 + POSITION, "ids"),
        (0, 1_600_000_000 + (1 + SHUFFLED % 3).cumsum(), "ids"),
        (0, np.array(["9.99", "19.90", "4.5", "10.25", "3.10"])[ITEM % 5], "numeric, in bins"),
        (0, np.array(["3.9", "3.10", "3.11"])[ITEM % 3], "ids"),
        (0, np.array(["(none)", "(not set)"])[ITEM % 2], "ids"),
        (0, [f'{{"a": {n % 3}, "b": 1}}' for n in ITEM], "ids"),
        (0, (LEVEL * 50_000).astype(int), "ids"),
        (4 * LEVEL - 2, (LEVEL * 10).astype(int), "ids"),
        (4 * LEVEL - 2, [f"{n:05}" for n in (LEVEL * 50_000).astype(int)], "ids"),
        (POSITION / 2000 - 2, POSITION, "ids"),
        (0, ["1.5" if n == 7 else str(n % 900) for n in SHUFFLED], "ids"),
        (0, 1_700_000_000 + ITEM * 7919, "ids"),
        (0, np.array(["17.1", "17.10", "17.2"])[ITEM % 3], "ids"),
        (0, np.where(POSITION == 9, "17.1.2", np.array(["17.1", "16.4", "17.2"])[ITEM % 3]), "ids"),
        (0, np.array(["17.10", "17.15", "17.20"])[ITEM % 3], "numeric, in bins"),
        (0, [f"{n / 100:g}".replace(".", ",") for n in SHUFFLED], "numeric, in bins"),
        (0, [",".join(map(str, range(n % 20, n % 23 + 1))) for n in SHUFFLED], "multi-valued ids"),
        (0, np.array(["[0,10]", "[11,20]", "[21,99]"])[ITEM % 3], "ids"),
        (0, np.array(["[deleted]", "[removed]"])[ITEM % 2], "ids"),
    ],
)
def test_the_rows_decide_the_role(effect, cells, role):
    inspection = inspected(clicks(effect, x=cells))
    assert (roles(inspection)["x"], inspection.doubts) == (role, ())


def test_ids_that_are_numbered_by_popularity_stay_ids():
    assert roles(inspected(clicks(ITEM / 80 - 1).with_columns(item=ITEM)))["item"] == "ids"


@pytest.mark.parametrize(
    ("name", "role"), [("user", "ids"), ("Shop No", "ids"), ("price_per_user", "numeric, in bins")]
)
def test_an_entitys_name_marks_ids(name, role):
    assert roles(inspected(clicks(4 * LEVEL - 2, **{name: (LEVEL * 400).astype(int)})))[name] == role


def test_a_found_quantity_is_read_as_a_declared_one():
    frame = clicks(4 * LEVEL - 2, price=(LEVEL * 50_000).astype(int))
    assert content(read(frame)) == content(read(frame, numeric="price"))


def test_held_out_labels_decide_no_role():
    prices = (LEVEL * 50_000).astype(int)
    telling = clicks(8 * LEVEL - 4, price=prices)
    assert roles(inspected(clicks(price=prices), valid=telling, test=telling))["price"] == "ids"


def test_roles_do_not_depend_on_the_files(tmp_path):
    frame = clicks(4 * LEVEL - 2, price=(LEVEL * 50_000).astype(int), day=DAYS, flag=NOISE > 0.5)
    for number, (start, rows) in enumerate([(0, 3), (3, 4000), (4003, ROWS)]):
        frame.slice(start, rows).write_csv(tmp_path / f"{number}.csv")
    assert str(inspected(tmp_path)) == str(inspected(frame))


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"x": 1_770_000_000 + POSITION * 60}, "x"),
        ({"x": 1_770_000_000_000_000 + POSITION * 7_000_001}, "x"),
        ({"x": compact(DAYS)}, "x"),
        ({"x": compact(DAYS, "%y%m%d%H")}, "x"),
        ({"x": DAYS[::-1], "y": OLD_DATES}, "x"),
        ({"event_ts": 1_770_000_000_000 + SHUFFLED * 60_000}, "event_ts"),
        ({"dt": DAYS, "ts": DAYS.astype("M8[s]").astype(int) + SHUFFLED}, "ts"),
        ({"ts": 1_770_000_000 + POSITION}, "ts"),
        ({"x": 1_770_000_000 + np.sort(LEVEL * 2 * ROWS).astype(int)}, "x"),
        ({"day": POSITION // 300}, "day"),
        ({"signup_date": OLD_DATES}, None),
        ({"signup_date": np.sort(OLD_DATES)}, None),
        ({"user_id": 1_770_000_000 + POSITION * 60}, None),
    ],
)
def test_the_time_of_the_event_orders_the_split(columns, time):
    frame = clicks(**columns)
    inspection = inspected(frame)
    assert (inspection.time, inspection.split, inspection.doubts) == (time, "time" if time else "random", ())
    if time:
        assert content(read(frame)) == content(read(frame, time=time))


def test_other_dates_are_features_unless_they_repeat_the_time():
    frame = clicks(x=1_770_000_000 + POSITION * 300, day=compact(DAYS), born=OLD_DATES)
    assert list(roles(inspected(frame)).values()) == ["ids", "time", "left out", "dates, in bins", "label"]


def test_given_splits_need_no_time():
    frame = clicks(x=DAYS)
    assert inspected(frame, test=frame.drop("x")[:500].reverse()).time == "x"


@pytest.mark.parametrize(
    ("dates", "options"),
    [(OLD_DATES, {"split": "random"}), (DAYS[0] + ITEM, {"split": "random"}), (DAYS[SHUFFLED], {"time": "x"})],
)
def test_a_lone_date_out_of_order_is_asked_about(dates, options):
    assert inspected(clicks(x=dates)).options == options
    assert roles(inspected(clicks(x=dates), **options))["x"] == ("time" if "time" in options else "dates, in bins")


def test_a_missing_time_is_refused_with_its_place():
    with pytest.raises(InputError, match=r"row 5501: column 'x' is empty"):
        read(clicks(x=[None if n == 5500 else 1_770_000_000 + 60 * n for n in range(ROWS)]))


def test_outcomes_are_leaks_and_strong_or_rare_values_are_not():
    click = pl.col("click")
    frame = clicks(4.0 * (NOISE > 0.9) + 6 * LEVEL - 3, strong=NOISE > 0.9, score=LEVEL)
    frame = frame.with_columns(rare=click * (POSITION % 700 == 0))
    assert not inspected(frame).doubts
    outcomes = {
        "bought": click * (SHUFFLED < 500),
        "seconds": click * SHUFFLED * (POSITION % 2),
        "skipped": (1 - click) * (SHUFFLED < 3000),
        "stage": pl.when(click * (POSITION % 2) == 1).then(7).otherwise(pl.Series(POSITION % 3)),
    }
    frame = frame.drop("rare").with_columns(**outcomes)
    assert inspected(frame).options == {"ignore": list(outcomes)}
    leaks = field_leaks(read(frame, allow_leak=list(outcomes)))
    assert [name for name, leak in leaks.items() if leak.implied_share] == list(outcomes)


@pytest.mark.parametrize("effect", [0, -2])
@pytest.mark.parametrize(
    ("if_clicked", "otherwise"),
    [
        (NOISE < 0.8, NOISE < 0.01),
        (NOISE < 0.3, NOISE < 0.003),
        (NOISE < 0.002, NOISE < 0.6),
        (np.where(NOISE < 0.07, "bought", "none"), "none"),
        ((NOISE < 0.75) * (2 + 60 * LEVEL), (NOISE < 0.3) * 2 * LEVEL),
    ],
)
def test_an_outcome_rests_in_most_rows_of_one_class(effect, if_clicked, otherwise):
    frame = clicks(effect)
    assert inspected(frame.with_columns(x=np.where(frame["click"], if_clicked, otherwise))).options == {"ignore": ["x"]}


@pytest.mark.parametrize(
    "rule",
    [
        lambda a, b: (a == 0) | (NOISE < 0.2),
        lambda a, b: (a < 2) | (b < 4),
        lambda a, b: (a == 0) & (b < 10),
        lambda a, b: a + b / 4 + 2 * NOISE > 8,
    ],
)
def test_values_that_cause_the_label_are_no_leak(rule):
    a, b = (LEVEL * 10).astype(int), ITEM % 20
    assert not inspected(pl.DataFrame({"a": a, "b": b, "click": rule(a, b)})).doubts


def test_all_doubts_come_in_one_refusal_that_ends_with_the_options():
    frame = clicks(
        when=[f"{1 + n // 500:02}/03/2026" for n in POSITION],
        views=[f"{1 + n % 9},{n % 997:03}" for n in SHUFFLED],
        **{"user's tags": [f"{n % 30},{n % 17}" if n % 3 else str(n % 30) for n in SHUFFLED]},
        note=ITEM,
    ).with_columns(paid=pl.col("click") * (LEVEL < 0.3))
    with pytest.raises(InputError) as refusal:
        read(frame, ignore="note")
    flags = shlex.split(str(refusal.value).splitlines()[-1])
    assert dict(zip(flags[::2], flags[1::2], strict=True)) == {
        "--time-format": "%d/%m/%Y",
        "--multi-valued": "user's tags=,",
        "--decimal": ".",
        "--ignore": "note,paid",
    }
    assert schema_of(read(frame, **inspected(frame, ignore="note").options)).time == "when"


def test_the_header_of_a_recbole_file_gives_the_roles(tmp_path):
    typed = {"tags:token_seq": [f"{n % 5} {n % 7}" for n in POSITION], "price:float": ITEM % 9, "rank:token": LEVEL}
    clicks(**typed, **{"timestamp:float": SHUFFLED}).write_csv(tmp_path / "log.inter", separator="\t")
    found = list(roles(inspected(tmp_path / "log.inter")).values())
    assert found == ["ids", "multi-valued ids", "numeric, in bins", "ids", "time", "label"]


def test_criteos_scaled_counters_are_binned():
    counters = {f"I{n}": np.roll(LEVEL, n) for n in range(1, 14)}
    frame = clicks(**counters, **{f"C{n}": np.roll(ITEM, n) for n in range(1, 27)})
    assert [len(rule.bins) for rule in schema_of(read(frame, preset="criteo")).fields[:13]] == [32] * 13


def test_the_demos_rows_leave_no_doubt():
    inspection = inspected(ClickGenerator.small().frame(20_000))
    assert (set(roles(inspection).values()), inspection.doubts) == ({"label", "ids"}, ())


def test_kuairand_is_refused_once(samples):
    log = pl.read_parquet(samples / "larger/kuairand.parquet")
    options = effselect.inspect(log, label="is_click").options
    outcomes = {f"is_{name}" for name in ("like", "follow", "comment", "forward", "hate", "profile_enter")}
    assert set(options["ignore"]) == outcomes | {"long_view", "play_time_ms", "profile_stay_time", "comment_stay_time"}
    second = effselect.inspect(log, label="is_click", **options)
    assert (second.time, second.split, second.doubts) == ("time_ms", "time", ())
    assert (roles(second)["tag"], roles(second)["date"]) == ("multi-valued ids", "left out")


def test_kuairands_other_outcomes_are_found_among_its_targets(samples):
    targets = {"label": "is_click,long_view,is_like", "regression": "play_time_ms"}
    options = effselect.inspect(samples / "larger/kuairand.parquet", **targets).options
    outcomes = {f"is_{name}" for name in ("follow", "comment", "forward", "hate", "profile_enter")}
    assert set(options["ignore"]) == outcomes | {"profile_stay_time", "comment_stay_time"}


def test_talkingdatas_ids_stay_ids(samples):
    inspection = effselect.inspect(samples / "talkingdata", label="is_attributed")
    assert list(roles(inspection).values()) == ["ids"] * 5 + ["time", "left out", "label"]
