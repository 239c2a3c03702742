"""A command's Python function, with every option in its signature and its docstring."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, cleandoc, signature
from typing import Any, ParamSpec, TypeVar

from effselect.jobs.config import with_config
from effselect.options import Given, options_of

P = ParamSpec("P")
R = TypeVar("R")


def takes(arguments: Callable[P, object]) -> Callable[[Callable[[Given], R]], Callable[P, R]]:
    """Give a function the parameters of an `Arguments` class. It is called with those that were set, checked."""
    assert isinstance(arguments, type)
    declared, options = signature(arguments), options_of(arguments)
    positional = [each for each in declared.parameters.values() if each.kind != Parameter.KEYWORD_ONLY]
    keywords = [declared.parameters[name] for name, option in options.items() if option.declared.kw_only]
    # Unknown keywords pass this one, so that they are refused with the nearest known name.
    lenient = declared.replace(parameters=[*positional, Parameter("others", Parameter.VAR_KEYWORD)])

    def decorate(job: Callable[[Given], R]) -> Callable[P, R]:
        @wraps(job)
        def call(*values: Any, **named: Any) -> R:
            given = lenient.bind(*values, **named).arguments
            return job(with_config(job.__name__, given.pop("others", {}) | given))

        shown = signature(job).replace(parameters=positional + keywords)
        described = (f"    {name}: {options[name].declared.metadata['help']}" for name in shown.parameters)
        call.__doc__ = "\n".join([cleandoc(job.__doc__ or ""), "", "Args:", *described])
        call.__annotations__ = {name: each.annotation for name, each in shown.parameters.items()}
        call.__annotations__["return"] = shown.return_annotation
        call.__dict__["__signature__"] = shown
        return call

    return decorate
