"""Which methods are trained with which models, at which budgets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from effselect.errors import InputError, look_up, require
from effselect.jobs.options import GridOptions
from effselect.models.backbones import BACKBONES
from effselect.options import listed, options_of
from effselect.scoring.methods import METHODS, WHOLE_TABLE_METHODS, require_used, scoring_method
from effselect.scoring.options import MethodOptions, ScoringOptions
from effselect.selection.budget import Budget

FULL = "full"


class Cell(NamedTuple):
    method: str
    """As typed, with any options of its own."""
    model: str
    keep: str


@dataclass(frozen=True, kw_only=True)
class Grid(GridOptions):
    """The options, each as a list of distinct texts, checked."""

    keep: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("methods", "keep", "models"):
            object.__setattr__(self, name, listed(getattr(self, name)))
        require(bool(self.methods), "Name the methods to compare, as in --methods gain,frequency.")
        for method in self.methods:
            options = variant(method, ScoringOptions())
            require_used(options, [options.method])
            if options.method in METHODS:
                scoring_method(options.method)
        for model in self.models:
            look_up(BACKBONES, model, "model")
        for keep in self.keep:
            Budget.parse(keep)
        require(bool(self.keep) or self.methods == [FULL], "Name the budgets to compare at, as in --keep 2%,10%.")
        require(bool(self.models), "--models is empty. Name one, such as dcn.")

    def cells(self) -> list[Cell]:
        """For each model, the full one first."""
        pairs = [(FULL, "100%"), *((method, keep) for method in self.methods if method != FULL for keep in self.keep)]
        return [Cell(method, model, keep) for model in self.models for method, keep in pairs]


def variant(text: str, defaults: ScoringOptions) -> ScoringOptions:
    """The options behind a method such as `effselect:points=10:rule=midpoint`."""
    name, *changes = text.split(":")
    look_up({**METHODS, **WHOLE_TABLE_METHODS, **({} if changes else {FULL: None})}, name, "method")
    options = {}
    for option, _, value in (change.partition("=") for change in changes):
        option = option.replace("-", "_")
        kind = look_up(options_of(MethodOptions), option, "option of a method").kind
        try:
            options[option] = kind.flag_type(value)
        except ValueError:
            raise InputError(f"In the method {text!r}, {value!r} is not {kind.expected}. Correct it.") from None
    if options.keys() & {"warmup_share", "warmup_error"}:
        defaults = replace(defaults, warmup_share=None, warmup_error=None)
    return replace(defaults, method=name, **options)
