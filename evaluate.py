"""Rerun a saved controller on its plant, with parameters varied. `--help` lists the settings."""

import hydra
from omegaconf import DictConfig

from lmgtorch.cli.command import as_command
from lmgtorch.cli.evaluate import job


@as_command
@hydra.main(config_path="conf", config_name="evaluate", version_base="1.3")
def main(config: DictConfig) -> None:
    job(config)


if __name__ == "__main__":
    main()
