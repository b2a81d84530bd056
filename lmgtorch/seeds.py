"""One seed, many independent streams."""

import zlib

import numpy as np

from lmgtorch import checks


def stream(seed: int, purpose: str) -> int:
    """A seed for one purpose. Two generators with the same seed would make, say, the actions equal to the noise."""
    entropy = [checks.whole("seed", seed, least=0), zlib.crc32(purpose.encode())]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])
