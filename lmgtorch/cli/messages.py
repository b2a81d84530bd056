"""A mistake at the command line gets a message, not a traceback."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps

import yaml
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

AT_EXIT = ExitStack()
"""What must be undone when the command ends, even if the process goes on."""


def print_error(error: object) -> None:
    print(f"Error: {error}", file=sys.stderr, flush=True)


def with_plain_errors(main: Callable[[], None]) -> Callable[[], None]:
    """Wraps a Hydra entry point, for the errors that come before any job starts."""

    @wraps(main)
    def guarded() -> None:
        os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises what it would otherwise print with a traceback
        if isinstance(sys.stdout, io.TextIOWrapper):  # a user's names may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with AT_EXIT:
                main()
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            cause = error.__cause__
            print_error(f"{error}\n{cause}" if isinstance(cause, OmegaConfBaseException) else error)
            sys.exit(1)
        except UnicodeDecodeError as error:
            print_error(f"a configuration file is not saved as UTF-8: {error}")
            sys.exit(1)

    return guarded
