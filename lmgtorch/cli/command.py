"""What surrounds each command's process. A mistake gets a message, not a traceback."""

import atexit
import difflib
import gc
import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps

import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
AT_EXIT = ExitStack()
"""What must be undone when the command ends, even if the process goes on."""


def print_error(error: object) -> None:
    print(f"Error: {error}", file=sys.stderr, flush=True)


def as_command(main: Callable[[], None]) -> Callable[[], None]:
    """Wraps a Hydra entry point, for the errors that come before any job starts."""

    @wraps(main)
    def guarded() -> None:
        os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises what it would otherwise print with a traceback
        # Searching the imported modules for garbage, as they load and again at exit, would take a second.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a user's names may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with AT_EXIT:
                main()
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            print_error(_explained(error))
            sys.exit(1)
        except UnicodeDecodeError as error:
            print_error(f"a configuration file is not saved as UTF-8: {error}")
            sys.exit(1)

    return guarded


def _explained(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(cause, ConfigAttributeError) and isinstance(cause.parent_node, DictConfig) and cause.parent_node:
        keys = [str(key) for key in cause.parent_node if key != "hydra"]
        nearest = "".join(f" Did you mean {key}?" for key in difflib.get_close_matches(str(cause.key), keys, n=1))
        return (
            f"there is no key {cause.full_key}.{nearest} The keys beside it are {', '.join(keys)}. "
            "To add one that the YAML file leaves out, put + before it"
        )
    return f"{error}\n{cause}" if isinstance(cause, OmegaConfBaseException) else str(error)
