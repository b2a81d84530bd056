"""Call functions with plain settings, from a configuration or a stored run.

Built-ins are named through fixed tables. A user's code is named by `_target_`, and imported only if trusted.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from lmgtorch.errors import InputError

Settings = Mapping[str, Any]
Built = TypeVar("Built")

TARGET = "_target_"


def call(key: str, function: Callable[..., Built], settings: object, /, **context: object) -> Built:
    """Call with the settings as keyword arguments, plus those parts of the context that the function asks for."""
    return function(**_arguments(key, list(inspect.signature(function).parameters.values()), settings, context))


def make(
    key: str,
    table: Mapping[str, Callable[..., Any]],
    settings: object,
    /,
    *,
    function_is_result: bool = False,
    **context: object,
) -> Any:
    """What `name` or `_target_` names, called with the other settings.

    With `function_is_result`, a user's plain function is not called but returned, with those settings bound.
    """
    if not isinstance(settings, Mapping):
        raise InputError(f"{key} must be a mapping with a name ({', '.join(table)}) or a {TARGET}, not {settings!r}")
    rest = {name: value for name, value in settings.items() if name not in ("name", TARGET)}
    if TARGET not in settings:
        name = settings.get("name")
        if not isinstance(name, str) or name not in table:
            raise InputError(
                f"{key}.name must be one of {', '.join(table)}, not {name!r}; your own code needs {TARGET}"
            )
        return call(key, table[name], rest, **context)
    target = _import(key, settings[TARGET])
    if not (function_is_result and inspect.isfunction(target)):
        return call(key, target, rest, **context)
    parameters = list(inspect.signature(target).parameters.values())
    # The leading parameters without a default are the inputs, such as x, or x and u.
    while parameters and parameters[0].default is inspect.Parameter.empty and parameters[0].name not in (*rest, "dt"):
        del parameters[0]
    return partial(target, **_arguments(key, parameters, rest, context))


def code_named_in(settings: object) -> Iterator[str]:
    """Everything that building from these settings could import."""
    if isinstance(settings, Mapping):
        if TARGET in settings:
            yield str(settings[TARGET])
        elif settings.get("name") == "gymnasium":
            # gymnasium.make imports the module in "module:Env", and an argument may be such an id too.
            yield from (text for text in _texts(settings) if ":" in text)
    if isinstance(settings, Mapping | list):
        for value in settings.values() if isinstance(settings, Mapping) else settings:
            yield from code_named_in(value)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(entry)


def _arguments(
    key: str, parameters: list[inspect.Parameter], settings: object, context: Mapping[str, object]
) -> dict[str, Any]:
    if not isinstance(settings, Mapping):
        raise InputError(f"{key} must be a mapping of settings, not {settings!r}")
    named = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    # dt may be restated, as in `dt: ${task.dt}`; the rest of the context is not plain data.
    known = [name for name in named if name not in context or name == "dt"]
    if not takes_any and (unknown := [name for name in settings if name not in known]):
        raise InputError(f"{key}.{unknown[0]} does not apply; {key} takes {', '.join(known) or 'no settings'}")
    arguments = {**{name: value for name, value in context.items() if name in named}, **settings}
    if missing := [name for name, each in named.items() if name not in arguments and each.default is each.empty]:
        raise InputError(f"{key}.{missing[0]} is missing")
    return arguments


def _import(key: str, name: object) -> Callable[..., Any]:
    try:
        target: Callable[..., Any] = pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import {name}, the {TARGET} of {key}: {error}. Is its folder given as --config-dir?"
        ) from error
    if not callable(target):
        raise InputError(f"{name}, the {TARGET} of {key}, is neither a class nor a function")
    if inspect.isabstract(target):
        missing = ", ".join(sorted(getattr(target, "__abstractmethods__", ())))
        raise InputError(f"{name}, the {TARGET} of {key}, must define {missing}")
    return target
