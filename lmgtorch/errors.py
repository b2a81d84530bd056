"""The errors that lmgtorch raises on purpose. Each message names the cause and what to change."""


class LmgError(Exception):
    """Base of all of them. The command line prints these without a traceback."""


class InputError(LmgError, ValueError):
    """An argument, a setting or a data set cannot be used."""


class TooLargeError(InputError):
    """The problem does not fit in memory. Where its size is known, nothing large has been allocated yet."""


class SolveError(LmgError, RuntimeError):
    """The solver cannot vouch for its answer."""


class FileError(LmgError, ValueError):
    """A controller file or a run folder is missing, damaged, too new, or in the way."""


class ExportError(LmgError, RuntimeError):
    """An export would not act as the controller does, so it was not written."""


class ShapeError(InputError):
    """A user's function ran, and what it returned has no form that can be used."""


class OwnModelError(FileError):
    """A file needs the user's own model, and none was given."""
