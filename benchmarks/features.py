"""Every feature through Python and the command line, at a usual size and ten times that, beside a peer or a floor."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event, Thread

import psutil
from feature_cases import CASES, OWN, QUICK, Work
from measure import ROOT, command, print_machine, print_table, python, seconds_of

SCALES = (1, 10)
COMMAND = (f"--config-dir={OWN}", "task=rotor", "pictures=false")


def added_gigabytes(work: Work) -> float:
    """The most that it adds to this process's memory."""
    process, done = psutil.Process(), Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            seen.append(process.memory_info().rss)

    (watcher := Thread(target=watch)).start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return (max(seen) - seen[0]) / 1e9


def measure_one(index: int, scale: int, folder: Path) -> None:
    case = CASES[index][-1](scale, folder)
    figures = {"gigabytes": added_gigabytes(case.ours), "ours": seconds_of(case.ours), "command": None}
    case.peer()
    figures["peer"] = seconds_of(case.peer)
    if case.stage == "robustness":
        trained = command("train.py", folder, *COMMAND, "model=exact")
        run = command("evaluate.py", folder, f"run={trained.folder}", *case.overrides)
        figures["command"] = json.loads((run.folder / "evaluation.json").read_text())["seconds"][case.stage]
    elif case.stage:
        given = ["pictures=false"] if case.overrides[0].startswith("task=") else COMMAND
        run = command("train.py", folder, *given, *case.overrides)
        figures["command"] = json.loads((run.folder / "run.json").read_text())["seconds"][case.stage]
    (folder / "figures.json").write_text(json.dumps(figures))


def rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "none"
    unit, factor = next(
        each for each in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * each[1] >= 1 or each[1] == 1e6
    )
    return f"{rounded(seconds * factor)} {unit}"


def feature_rows(scratch: Path, only: Sequence[str]) -> Iterator[list[str]]:
    for index, (name, size, peer, _) in enumerate(CASES):
        if only and not any(word in name for word in only):
            continue
        measured = []
        for scale in SCALES:  # each in a new process, whose memory holds nothing of the others
            python(__file__, "--one", str(index), str(scale), str(folder := Path(tempfile.mkdtemp(dir=scratch))))
            measured.append(json.loads((folder / "figures.json").read_text()))
        ours, by_command = (", ".join(duration(each[key]) for each in measured) for key in ("ours", "command"))
        ratios = ", ".join(rounded(each["ours"] / each["peer"]) for each in measured)
        memory = ", ".join(f"{1000 * each['gigabytes']:.0f}" for each in measured)
        yield [name, size, ours, by_command.replace("none, none", ""), memory, peer, ratios]


def start_up_rows(scratch: Path) -> Iterator[list[str]]:
    def quickest(*arguments: str) -> float:
        return min(python(*arguments, may_fail=True)[0] for _ in range(5))

    train, floor = str(ROOT / "train.py"), quickest("-c", "import torch")
    small_run = (train, *COMMAND, *QUICK, f"hydra.run.dir={scratch / 'run'}", "overwrite=true")
    for name, arguments in (
        ("`import torch`", None),
        ("`train.py --help`", (train, "--help")),
        ("A mistyped key", (train, "alhpa=1")),
        ("`import lmgtorch`, and the first use of a name", ("-c", "import lmgtorch; lmgtorch.solve")),
        ("A whole small run, with no pictures", small_run),
    ):
        seconds = floor if arguments is None else quickest(*arguments)
        yield [name, f"{seconds:.2f}", f"{seconds / floor:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words in the names of the features to measure")
    only = parser.parse_args().only
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        header = [
            "feature",
            "smaller size",
            "Python",
            "command",
            "added MB",
            "peer or floor",
            "Python's time over that",
        ]
        print_table("Each cell has the smaller size and then the larger", header, feature_rows(Path(folder), only))
        if not only:
            print_table("Start-up", ["process", "seconds", "over `import torch`"], start_up_rows(Path(folder)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure_one(int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
    else:
        main()
