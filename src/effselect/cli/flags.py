"""Turning the table of options into a command's flags."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from effselect.jobs.options import COMMANDS, Option, options_of

Command = Callable[..., None]

_TYPES: dict[str, Any] = {"integer": int, "number": float, "switch": bool} | dict.fromkeys(
    ("sources", "texts"), list[str]
)


def with_flags(command: Command) -> Command:
    """Give the command a flag for each of its options. It gets those that were typed as `options`."""
    known = options_of(command.__name__)

    def invoke(**values: Any) -> None:
        typed = {name: value for name in known if (value := values.pop(name)) not in (None, [])}
        command(**values, options=typed)

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "options"]
    flags = [
        _flag(name, option, heading)
        for heading, group in COMMANDS[command.__name__].items()
        for name, option in group.items()
    ]
    invoke.__name__, invoke.__doc__ = command.__name__, command.__doc__
    invoke.__dict__["__signature__"] = signature(command).replace(parameters=own + flags)
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
    return invoke


def _flag(name: str, option: Option, heading: str) -> Parameter:
    """Its default is None, so that a flag left out does not override a TOML file."""
    details = typer.Option(
        metavar=option.metavar or None, help=option.help, show_default=False, rich_help_panel=heading
    )
    annotation = Annotated[_TYPES.get(option.kind, str) | None, details]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
