"""The time and the memory that reading a long CSV log takes, beside pandas."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from measure import print_machine, print_table, python

import lmgtorch as lmg

TASK = lmg.Task(
    state=lmg.Space(th=lmg.Angle(), omega=lmg.Range(-40, 40, rate_of="th")),
    action=lmg.Space(u=lmg.Range(-3, 3)),
    dt=0.025,
    cost=lambda x: x[..., 0] ** 2,
)
READ = "import sys; sys.path.append(sys.argv[1]); import reading; reading.read(sys.argv[2])"


def read(path: Path) -> None:
    lmg.read_log(TASK, path, time="t")


def row(folder: Path, rows: int) -> list[object]:
    time, generator, path = TASK.dt * np.arange(rows), np.random.default_rng(0), folder / "log.csv"
    columns = [time, generator.uniform(-3, 3, rows), np.sin(time) + 0.001 * generator.normal(size=rows)]
    np.savetxt(path, np.column_stack(columns), ["%.3f", "%.4f", "%.6f"], ",", header="t,u,th", comments="")
    ours, theirs = (min(timeit.repeat(partial(each, path), number=1, repeat=5)) for each in (read, pandas.read_csv))
    gigabytes = python("-c", READ, str(Path(__file__).parent), str(path))[1]
    return [f"{rows:,}", f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.1f}", f"{gigabytes:.2f}"]


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        header = ["rows", "read_log (s)", "pandas.read_csv (s)", "ratio", "peak memory (GB)"]
        print_table("Reading", header, (row(Path(folder), rows) for rows in (10**4, 10**6, 3 * 10**6, 10**7)))


if __name__ == "__main__":
    main()
