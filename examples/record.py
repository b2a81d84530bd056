"""Record a log as a rig's firmware would: `python record.py rig.csv`. A simulated disk plays the rig."""

import csv
import math
import random
import sys
from pathlib import Path

import torch

import lmgtorch as lmg

PERIOD, SECONDS, COUNTS_PER_TURN = 0.01, 60, 2000


def record(path: Path) -> None:
    rig, chance = lmg.plants.Disk(dt=PERIOD), random.Random(0)
    x, volts, next_change = torch.zeros(2, dtype=torch.float64), 0.0, 0
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["millis", "angle", "volts"])
        for row in range(round(SECONDS / PERIOD)):
            counts = round(float(x[0]) / math.tau * COUNTS_PER_TURN)
            if row == next_change:  # random steps, short and long, over the whole range
                volts, next_change = round(chance.uniform(-3, 3), 2), row + chance.randint(3, 30)
            log.writerow([round(1000 * PERIOD * row), 360 * (counts % COUNTS_PER_TURN) / COUNTS_PER_TURN, volts])
            x = rig.dynamics(x, x.new_tensor([volts]))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
