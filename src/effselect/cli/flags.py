"""Turning a command's declared options into its arguments and flags."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from effselect.cli import outcome
from effselect.errors import require
from effselect.jobs.options import ARGUMENTS
from effselect.options import Given, Option, flag, options_of

JsonFlag = Annotated[
    bool, typer.Option(outcome.FLAG, help="Print the outcome as one JSON object, and all else on standard error.")
]
"""Every command takes it, and `outcome.printed_if_asked` acts on it."""


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_bool(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_bool(super().get_params(ctx))


def _without_bool(parameters: list[Any]) -> list[Any]:
    """Without a metavar, Typer shows `<bool>` beside `--help` and any other flag that takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


def with_flags(*required: str) -> Callable[[Callable[[Given], None]], Callable[..., None]]:
    """Give a command the flags of its `Arguments` class. It gets the options that were typed or are in --config."""

    def decorate(command: Callable[[Given], None]) -> Callable[..., None]:
        name = command.__name__
        options = options_of(ARGUMENTS[name])

        def invoke(json: bool, **values: Any) -> None:
            from effselect.jobs.config import with_config

            given = with_config(name, {key: value for key, value in values.items() if value != []})
            for key in required:
                shown = flag(key) if options[key].declared.kw_only else key.upper()
                require(key in given, f"{shown} is missing. See effselect {name} --help.")
            command(given | {"config": values["config"]})

        positional = [key for key in signature(ARGUMENTS[name]).parameters if not options[key].declared.kw_only]
        parameters = [_parameter(options[key]) for key in dict.fromkeys([*positional, *options])]
        parameters.append(Parameter("json", Parameter.KEYWORD_ONLY, default=False, annotation=JsonFlag))
        invoke.__name__, invoke.__doc__ = name, command.__doc__
        invoke.__dict__["__signature__"] = Signature(parameters)
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return invoke

    return decorate


def _parameter(option: Option) -> Parameter:
    """Its default is None, so that a flag left out does not override a TOML file."""
    declared = option.declared
    make: Callable[..., Any] = typer.Option if declared.kw_only else typer.Argument
    details = make(**declared.metadata, show_default=False, rich_help_panel=option.heading)
    annotation: Any = Annotated[option.kind.flag_type | None, details]
    return Parameter(declared.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
