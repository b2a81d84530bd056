"""Record the log of a simulated oven with 25 s of dead time: `python record_oven.py oven.csv`."""

import csv
import random
import sys
from collections import deque
from pathlib import Path

PERIOD, ROWS, DEAD_PERIODS = 5, 1200, 5


def record(path: Path) -> None:
    chance, temperature, power, door = random.Random(0), 20.0, 0.0, 0.0
    on_the_way = deque([0.0] * DEAD_PERIODS)
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["seconds", "temperature", "power", "door"])
        for row in range(ROWS):
            power = round(chance.uniform(0, 100)) if chance.random() < 0.2 else power
            door = round(chance.random(), 1) if chance.random() < 0.03 else door
            log.writerow([PERIOD * row, round(temperature + chance.gauss(0, 0.2), 1), power, door])
            on_the_way.append(power)
            temperature += (20 + 2 * on_the_way.popleft() - 30 * door - temperature) * PERIOD / 120


if __name__ == "__main__":
    record(Path(sys.argv[1]))
