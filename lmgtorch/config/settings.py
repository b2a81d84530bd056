"""Call functions with plain settings, from a configuration or a stored run.

Built-ins are named by `name` and looked up in fixed tables. A user's code is named by `_target_` and built by Hydra's
`instantiate`, so `_partial_`, `_args_` and nested targets work as they do in any Hydra program.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from lmgtorch.errors import InputError

Settings = Mapping[str, Any]
Built = TypeVar("Built")

TARGET, _PARTIAL = "_target_", "_partial_"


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
    extra: Settings | None = None,
    **context: object,
) -> Any:
    """What `name` or `_target_` names, called with the other settings.

    Args:
        function_is_result: A user's plain function is taken as if it had `_partial_: true`, unless it says otherwise.
        extra: Further arguments for a `_target_`, which are objects already.
    """
    if not isinstance(settings, Mapping):
        raise InputError(f"{key} must be a mapping with a name ({', '.join(table)}) or a {TARGET}, not {settings!r}")
    rest = {name: value for name, value in settings.items() if name != "name"}
    if TARGET not in settings:
        name = settings.get("name")
        if not isinstance(name, str) or name not in table:
            raise InputError(
                f"{key}.name must be one of {', '.join(table)}, not {name!r}; your own code needs {TARGET}"
            )
        return call(key, table[name], _with_nested_targets(key, rest), **context)

    # The context is added only after Hydra's step, which would turn a dataclass such as the task into a config.
    bound = _instantiate(key, {**rest, _PARTIAL: True})
    if inspect.isabstract(bound.func):
        missing = ", ".join(sorted(bound.func.__abstractmethods__))
        raise InputError(f"{settings[TARGET]}, the {TARGET} of {key}, must define {missing}")
    parameters = list(inspect.signature(partial(bound.func, *bound.args)).parameters.values())
    stays_partial = settings.get(_PARTIAL, function_is_result and inspect.isfunction(bound.func))
    # A partial's leading parameters without a default are its inputs, such as x, or x and u.
    while stays_partial and parameters and _is_input(parameters[0], bound.keywords):
        del parameters[0]
    ready = partial(bound, **_arguments(key, parameters, {**bound.keywords, **(extra or {})}, context))
    return ready if stays_partial else ready()


def _with_nested_targets(key: str, settings: Settings) -> Settings:
    """The settings, with an object in place of each mapping inside that has a `_target_`."""
    return _instantiate(key, settings) if list(_targets(settings)) else settings


def code_named_in(settings: object) -> Iterator[str]:
    """Everything that building from these settings could import."""
    yield from _targets(settings)
    for each in _nested(settings):
        if isinstance(each, Mapping) and each.get("name") == "gymnasium" and TARGET not in each:
            # gymnasium.make imports the module in "module:Env", and an argument may be such an id too.
            yield from (text for text in _nested(each) if isinstance(text, str) and ":" in text)


def _nested(value: object) -> Iterator[object]:
    yield value
    if isinstance(value, Mapping | list):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _nested(entry)


def _targets(settings: object) -> Iterator[str]:
    return (str(each[TARGET]) for each in _nested(settings) if isinstance(each, Mapping) and TARGET in each)


def _instantiate(key: str, settings: Settings) -> Any:
    try:
        return instantiate({"_convert_": "all", **_escaped(settings)})
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, ImportError | ValueError) and (
            name := re.match(r"Error locating target '(.*)'", str(error))
        ):
            raise InputError(
                f"cannot import {name[1]}, a {TARGET} of {key}. Check its spelling, and that its folder is given as "
                f"--config-dir. {cause}"
            ) from error
        raise InputError(f"cannot build {key}: {error}") from error


def _escaped(value: Any) -> Any:
    """The settings are resolved already, so what looks like an interpolation in them is text, and must stay text."""
    if isinstance(value, Mapping):
        escaped = {name: _escaped(entry) for name, entry in value.items()}
        return escaped | ({TARGET: str(value[TARGET]).replace(":", ".")} if TARGET in value else {})  # module:Name
    if isinstance(value, list):
        return list(map(_escaped, value))
    if isinstance(value, str) and ("${" in value or value == "???"):
        # Hydra resolves a config more than once, so an escape would not survive. It leaves bytes alone.
        return {TARGET: "builtins.bytes.decode", "_args_": [value.encode()]}
    return value


def _is_input(parameter: inspect.Parameter, given: Settings) -> bool:
    return parameter.default is parameter.empty and parameter.name not in (*given, "dt")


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
