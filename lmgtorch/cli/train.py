"""`lmgtorch-train`, and `train.py` in a checkout."""

import hydra
from omegaconf import DictConfig

from lmgtorch.cli.command import as_command


def job(config: DictConfig) -> None:
    from lmgtorch.cli.job import run_job  # noqa: PLC0415  (Hydra answers `--help` and a wrong key without torch)
    from lmgtorch.pipeline.kinds import train  # noqa: PLC0415

    run_job(config, "run", train)


main = as_command(hydra.main(config_path="pkg://lmgtorch.conf", config_name="train", version_base="1.3")(job))
