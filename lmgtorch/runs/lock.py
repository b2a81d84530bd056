"""One writer for a folder. The operating system frees the lock when its holder dies, however that happens."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lmgtorch.errors import FileError

LOCK = ".lmgtorch.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise FileError(f"another command is writing to {folder}; wait for it, or choose another folder") from None
    except OSError as error:
        raise FileError(f"cannot start in {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        # filelock does not take a lock on a file that has been removed, so this is safe while the lock is held.
        with ExitStack() as last, suppress(OSError):
            last.callback(lock.release)
            (folder / LOCK).unlink()
