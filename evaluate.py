"""Rerun a saved controller on its plant, with parameters varied. `--help` lists the settings."""

import hydra
from omegaconf import DictConfig

from lmgtorch.cli.evaluate import job
from lmgtorch.cli.messages import with_plain_errors


@with_plain_errors
@hydra.main(config_path="conf", config_name="evaluate", version_base="1.3")
def main(config: DictConfig) -> None:
    job(config)


if __name__ == "__main__":
    main()
