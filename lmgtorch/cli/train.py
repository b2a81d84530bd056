"""`lmgtorch-train`, and `train.py` in a checkout."""

import hydra
from omegaconf import DictConfig

from lmgtorch.cli.job import run_job
from lmgtorch.cli.messages import with_plain_errors
from lmgtorch.pipeline.kinds import train


def job(config: DictConfig) -> None:
    run_job(config, "run", train)


main = with_plain_errors(hydra.main(config_path="pkg://lmgtorch.conf", config_name="train", version_base="1.3")(job))
