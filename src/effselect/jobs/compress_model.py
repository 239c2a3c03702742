"""`compress_model`: a user's own trained model with far smaller tables, and the proof of what that costs."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

import torch
from torch import nn

from effselect.compression.options import CompressionOptions
from effselect.compression.search import Problem, compressed
from effselect.errors import DivergedError, GateError, look_up, require
from effselect.jobs.own_model.bundle_parts import bundle_parts
from effselect.jobs.own_model.distillation import Distillation
from effselect.jobs.own_model.examples import Examples
from effselect.jobs.own_model.packing import PackedModel
from effselect.jobs.own_model.raw_keys import Keys, as_texts, key_files, require_compressed
from effselect.jobs.own_model.record import JUDGED_ON, compression_record, full_table_bytes
from effselect.jobs.own_model.result import CompressedModel
from effselect.learners.module.embedding_hooks import Forward, HookedModel
from effselect.learners.module.replacing import with_tables
from effselect.models.tensors import seeded
from effselect.runs.gate_figures import bytes_gate
from effselect.runs.json_form import to_json
from effselect.runs.summary import caveats

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)


def compress_model(
    model: M,
    forward: Forward,
    *,
    train: Iterable[Any],
    valid: Iterable[Any],
    test: Iterable[Any] | None = None,
    max_auc_drop: float | None = None,
    size: str | None = None,
    form: str = "codes",
    tune: str = "tables",
    output: str | None = None,
    regression: Sequence[str | int] = (),
    keys: Keys | None = None,
    seed: int = 0,
) -> CompressedModel[M]:
    """The smallest copy of a trained model that holds on every head. The original stays as it is.

    Args:
        model: Any module with `nn.Embedding` or `nn.EmbeddingBag` tables.
        forward: `forward(model, batch)` calls the model that it is given, and returns `(prediction, label)` or
            `(prediction, label, weight)`. Several heads are `[rows, heads]` or dicts. Without labels, it returns the
            prediction alone, and the loss is the one that the model itself expects.
        train: Training batches, or a sample of them. They need no labels.
        valid: Batches that trained nothing, which judge each size.
        test: Batches that decide nothing, and are reported.
        max_auc_drop: The AUC that a head may lose: 0.001 by default, or no limit with `size`.
        size: Bytes (`"20MB"`) or a ratio (`"50x"`) for the tables. With `max_auc_drop`, a miss raises `GateError`.
        form: `"codes"` is the smallest. `"rows"` gives plain tables, whose rows ids share, behind an id map.
        tune: `"all"` also tunes the weights outside the tables, towards the original's predictions.
        output: What a label's prediction is: `"logit"`, the default, or `"probability"`.
        regression: The heads that predict numbers, by name or column, where no labels show it.
        keys: Each table's raw ids by old row, for `export(result, to="bundle")`. With `form="rows"`, `save` also writes
            each raw id's new row.
        seed: The same seed and batches give the same result.
    """
    started = time.perf_counter()
    options = CompressionOptions(size=size, max_auc_drop=max_auc_drop, form=form)
    tunes_all = look_up({"tables": False, "all": True}, tune, "tune")
    require(
        isinstance(seed, Integral) and 0 <= seed < 2**32, f"seed is {seed!r}; give an integer from 0 to under 2^32."
    )
    numbers = [*map(str, [regression] if isinstance(regression, str | int) else regression)]
    settings = {
        "size": size,
        "max_auc_drop": None if options.tolerance is None else float(options.tolerance),
        "form": form,
        "tune": tune,
        "output": output or "logit",
        "regression": numbers,
        "seed": int(seed),
    }
    # Shuffling loaders draw from PyTorch's global generator, which is the user's.
    with seeded(int(seed)), torch.inference_mode(False), torch.enable_grad():
        hooked = HookedModel(model, forward, output or "logit", needs_labels=False)
        texts = as_texts(keys or {}, hooked)
        examples = Examples(hooked, train, valid, test)
        require_compressed(texts, hooked)
        _require_finite(hooked)
        full = examples.learner(output, numbers, keeps_id_0=form == "rows")
        for name, reason in hooked.unscored.items():
            logger.warning("The table %r is left whole: %s.", name, reason)
        held_out, judging = examples.halved()
        problem = Problem(
            full=full,
            full_bytes=full_table_bytes(full),
            train=examples.train,
            held_out=held_out,
            judging=judging,
            is_labelled=examples.labelled["valid"],
            padding=full.ids.is_padding,
        )
        surveyed = time.perf_counter()
        distillation = Distillation(model, full, examples) if tunes_all else None
        outcome = compressed(problem, options, partial(PackedModel, model, full, examples, distillation))
        if size is not None and max_auc_drop is not None and not outcome.verdict.passed:
            raise GateError(
                f"At size={size!r}, {outcome.verdict}. "
                "Give a larger size, or leave size out to get the smallest that holds.",
                {"gate": to_json(bytes_gate(outcome.verdict, outcome.trials, judged_on=JUDGED_ON))},
            )
        chosen = time.perf_counter()
        record = compression_record(model, full, examples, outcome, settings)
        if outcome.packed and not outcome.packed.is_finite:
            raise DivergedError(
                "With the compressed tables, some predictions are not finite. The model may divide by a number that "
                "its vectors can make 0. Add a small constant to that, or allow more bytes."
            )
        smaller = outcome.packed.model() if outcome.packed else with_tables(model, {})
        files = list(key_files(texts, full.ids, outcome.packed)) if form == "rows" else []
        parts = bundle_parts(forward, full, examples, texts) if texts else None
    is_proved = record.is_compressed and record.is_labelled and record.gate.passed
    logger.log(logging.INFO if is_proved else logging.WARNING, " ".join([record.summary, *caveats(record)]))
    seconds = {"read": surveyed - started, "compress": chosen - surveyed, "evaluate": time.perf_counter() - chosen}
    return CompressedModel(smaller, replace(record, seconds=seconds), files, parts)


def _require_finite(hooked: HookedModel) -> None:
    for name, table in hooked.tables.items():
        if not torch.stack(table.weight.aminmax()).isfinite().all():
            raise DivergedError(
                f"The table {name!r} holds weights that are not finite. Give a model that trained well."
            )
