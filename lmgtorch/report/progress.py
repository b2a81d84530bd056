"""Show on standard error which step is running, and remember how long each took."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


class Progress:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str, description: str) -> Iterator[Callable[[str], None]]:
        """Gives a function that shows a short status. A terminal gets a live line; a log gets one line a stage."""
        started = time.perf_counter()
        if not sys.stderr.isatty():
            print(f"{description} ...", file=sys.stderr, flush=True)
        with tqdm(desc=description, bar_format="{desc} [{elapsed}{postfix}]", disable=None) as line:
            yield line.set_postfix_str
        self.seconds[name] = round(time.perf_counter() - started, 3)
