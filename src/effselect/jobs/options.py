"""Every option by name, for the command line, TOML files and Python alike."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from effselect.errors import InputError, look_up

Kind = Literal["text", "integer", "number", "switch", "amount", "place", "sources", "texts", "widths"]


class Option(NamedTuple):
    kind: Kind
    metavar: str
    help: str


FILES = {
    "multi_valued": Option("texts", "COL[=SEP]", "A column of lists; for text, with what separates the elements."),
    "encoding": Option("text", "NAME", "The encoding of text files. Default: utf-8."),
    "separator": Option("text", "CHAR", "The separator of text files, where it is not recognised."),
    "quoting": Option("text", "HOW", 'Quotes in text files: doubled (""), backslash (\\", as Spark writes) or none.'),
    "decimal": Option("text", "MARK", "'.' or ',', where the numbers leave it open."),
    "time_format": Option("text", "PATTERN", "Such as %d/%m/%Y, where the dates leave it open."),
}
DATA = {
    "label": Option("text", "COL", "The column that says whether the row was clicked."),
    "preset": Option("text", "NAME", "A known layout: criteo, avazu, ipinyou, ali-ccp or ml-1m."),
    "valid": Option("sources", "PATH", "Validation rows. Default: 10% of DATA."),
    "test": Option("sources", "PATH", "Test rows. Default: 10% of DATA."),
    "time": Option("text", "COL", "Split by this column's order."),
    "split": Option("text", "HOW", "random or time. Default: time, if a column holds the event's."),
    "ignore": Option("texts", "COLS", "Columns to leave out."),
    "numeric": Option("texts", "COLS", "Columns to cut into quantile bins."),
    "categorical": Option("texts", "COLS", "Columns to take as ids."),
    "shared": Option("texts", "COL+COL", "Columns with one vocabulary."),
    "min_count": Option("integer", "N", "A candidate is seen this often in training. Default: 2."),
    "bins": Option("integer", "N", "The most bins per numeric column. Default: 32."),
    "weight": Option("text", "COL", "Each row's weight."),
    "group": Option("text", "COL", "Also report AUC within each value of this column."),
    "allow_leak": Option("texts", "COLS", "Columns that may give the label away."),
} | FILES
DEVICE = {"device": Option("text", "NAME", "cpu, cuda or cuda:N. Default: CUDA where there is one.")}
TRAINING = {
    "profile": Option("text", "NAME", "default, or paper for the EffSelect paper's own recipe."),
    "dim": Option("integer", "N", "The embedding size. Default: 8."),
    "hidden": Option("widths", "N,N", "The hidden layers' widths. Default: 400,400,400."),
    "batch_size": Option("integer", "N", "Default: follows the number of rows."),
    "epochs": Option("integer", "N", "A maximum. Default: 40."),
    "learning_rate": Option("number", "RATE", "Default: follows the batch size."),
    "weight_decay": Option("number", "RATE", "How fast embeddings shrink, per epoch. Default: 2 to 0.7 by size."),
    "id_dropout": Option("number", "N", "A value seen N times is trained as OOV half the time. Default: 5."),
    "seed": Option("integer", "N", "Fixes the split and the weights. Default: 0."),
    "precision": Option("text", "NAME", "bf16 or fp32. Default: bf16 where the hardware has it."),
} | DEVICE
PAPER = {
    "warmup_share": Option("number", "SHARE", "Of the training batches. Default: 0.05, and at least 10,000 rows."),
    "warmup_error": Option("number", "EPS", "Take the share from the paper's bound for this deviation."),
    "warmup_batches": Option("text", "HOW", "mfcs or random. Default: mfcs."),
    "points": Option("integer", "N", "Points on the path. Default: 5."),
    "rule": Option("text", "NAME", "right, midpoint or taylor. Default: right."),
    "absolute": Option("text", "OF", "value, coordinate or none. Default: value."),
}
RIVALS = {
    "field_rule": Option("text", "NAME", "Whole fields that fit the budget (select), or the paper's rule (compare)."),
    "selector_pace": Option("number", "TIMES", "Multiplies the learning rate of gates and controllers. Default: 1."),
    "optfs_penalty": Option("number", "NATS", "What optfs charges for each kept value. Default: by the data."),
    "tree_depth": Option("integer", "N", "For random-forest and xgboost. Default: 12 and 4."),
}
METHOD_OPTIONS = {"The paper's method": PAPER, "Other methods": RIVALS}
OUT = {
    "out": Option("place", "PATH", "Where to write."),
    "overwrite": Option("switch", "", "Replace another run at --out, once the new one is whole."),
}
OUT_FILE = {
    "out": OUT["out"],
    "overwrite": Option("switch", "", "Replace another kind of file at --out. An input is never replaced."),
}
KEEPING = {
    "always_keep": Option("texts", "FIELD[=VALUE]", "A value, or a whole field, that is never dropped."),
    "min_per_field": Option("integer", "N", "Keep at least this many values of each field."),
    "show_values": Option("switch", "", "List values in the report. They can be personal."),
}
SELECTING = {
    "keep": Option("amount", "K", "A share (10%), a count (5000) or a size (20MB). Default: search for it."),
    "max_auc_drop": Option("number", "D", "The AUC that may be lost. Default: 0.001, or no gate with --keep."),
    "method": Option("text", "NAME", "gain, effselect, frequency and others. Default: gain."),
    "model": Option("text", "NAME", "dcn, dcn-v2, masknet, deepfm, wide-deep and others. Default: dcn."),
    "previous": Option("place", "RUN", "Carry this run forward over DATA, which holds only newer rows."),
    "ageing": Option("number", "SHARE", "With --previous, how much of the earlier evidence stays. Default: 0.98."),
    "accept_shift": Option("switch", "", "With --previous, publish rows that differ from the history of the run."),
    "retrain": Option("switch", "", "With --no-retrain, write the vocabulary and no model."),
    "refit": Option("switch", "", "At the end, train again on all rows, test rows too."),
} | KEEPING
COMPARING = {
    "methods": Option("texts", "M,M", "The methods, as NAME or NAME:OPTION=VALUE. The full model is always included."),
    "keep": Option("texts", "K,K", "The budgets."),
    "models": Option("texts", "M,M", "The backbones. Default: dcn."),
    "seeds": Option("integer", "N", "How many splits, from --seed on. Default: 5."),
}
STUDYING = {
    "studies": Option("texts", "NAME,FILE", "Ready studies, such as table-2, or study files. Default: all ready ones."),
    "models": Option("texts", "M,M", "Backbones in place of each study's own."),
    "seeds": Option("integer", "N", "How many splits, from --seed on. Default: 3."),
}
SEARCHING = {
    "order": Option("integer", "N", "The most fields in a combination, 2 to 4. Default: 3."),
    "rank": Option("integer", "N", "The rank of the combinations' weights. Default: 4."),
    "top": Option("widths", "K[,K]", "How many to keep of each order from 2. Default: chosen on validation."),
    "keep_orders": Option("widths", "N,N", "Keep only these orders; 1 is the linear term. Default: all."),
    "output": Option("text", "NAME", "The output layer: linear, mlp or hybrid. Default: linear."),
    "search": Option("text", "NAME", "progressive or one-step. Default: progressive."),
    "search_epochs": Option("integer", "N", "Per order. Default: follows the number of rows."),
    "vocabulary": Option("place", "RUN", "Use only the values that this run kept, with its roles and split."),
    "baselines": Option("texts", "M,M", "Backbones to train beside it, or none. Default: dcn,deepfm."),
}
PREDICTING = {
    "precision": Option("text", "NAME", "fp32, or bf16 for speed at about two correct digits. Default: fp32.")
}
EXPORTING = {
    "to": Option("text", "FORMAT", "onnx, fuxictr or vocabulary."),
    "int8": Option("switch", "", "Store the table in int8, and measure what that costs."),
    "valid": Option("sources", "PATH", "For fuxictr, the validation rows."),
    "test": Option("sources", "PATH", "For fuxictr, the test rows."),
}

# Each command's options, under the headings of its help.
COMMANDS: dict[str, dict[str, dict[str, Option]]] = {
    "select": {"Selection": OUT | SELECTING, "Data": DATA, "Training": TRAINING} | METHOD_OPTIONS,
    "compare": {"Comparison": OUT | COMPARING, "Data": DATA, "Training": TRAINING} | METHOD_OPTIONS,
    "study": {"Study": OUT | STUDYING, "Data": DATA, "Training": TRAINING} | METHOD_OPTIONS,
    "interactions": {"Search": OUT | SEARCHING, "Data": DATA, "Training": TRAINING},
    "inspect": {"Data": DATA | {"seed": Option("integer", "N", "Fixes the split. Default: 0.")}},
    "predict": {"Output": OUT_FILE | DEVICE | PREDICTING, "Files": FILES},
    "export": {"Export": OUT | EXPORTING},
    "encode": {"Output": OUT_FILE, "Files": FILES},
}


def options_of(command: str) -> dict[str, Option]:
    return {name: option for group in COMMANDS[command].values() for name, option in group.items()}


def checked(given: Mapping[str, Any], known: Mapping[str, Option]) -> dict[str, Any]:
    """The options that are set, each in its one plain form. Unknown names and wrong types are refused."""
    options = {}
    for name, value in given.items():
        kind = look_up(known, name, "option").kind
        if value is not None:
            try:
                options[name] = _plain(value, kind)
            except (TypeError, ValueError):
                raise InputError(f"--{name.replace('_', '-')} takes {_EXPECTED[kind]}, not {value!r}.") from None
    return options


_EXPECTED = {
    "text": "a text",
    "integer": "a whole number",
    "number": "a number",
    "switch": "true or false",
    "amount": "a share, a count or a size",
    "place": "a path",
    "texts": "a list of texts",
    "widths": "whole numbers with commas between them",
}
_TYPES: dict[str, tuple[Any, Any]] = {
    "text": (str | numbers.Integral, str),
    "integer": (numbers.Integral, int),
    "number": (numbers.Real, float),
    "switch": (bool, bool),
    "amount": (str | numbers.Real, str),
    "place": (str | os.PathLike, os.fspath),
}


def _plain(value: Any, kind: Kind) -> Any:
    if kind == "sources":
        return value
    if kind == "widths":
        return [int(_plain(width, "text")) for width in (value.split(",") if isinstance(value, str) else _items(value))]
    if kind == "texts":
        return [_plain(item, "amount") for item in _items(value)]
    accepted, convert = _TYPES[kind]
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind == "switch"):
        raise TypeError
    return convert(value)


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
