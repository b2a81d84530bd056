"""`lmgtorch-evaluate`, and `evaluate.py` in a checkout."""

from functools import partial

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from lmgtorch.cli.job import run_job
from lmgtorch.cli.messages import with_plain_errors
from lmgtorch.cli.own_configs import own_folders
from lmgtorch.pipeline.kinds import evaluate


def job(config: DictConfig) -> None:
    run_job(config, "evaluation", partial(evaluate, own_folders=own_folders(HydraConfig.get())))


main = with_plain_errors(hydra.main(config_path="pkg://lmgtorch.conf", config_name="evaluate", version_base="1.3")(job))
