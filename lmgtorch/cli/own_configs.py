"""The folders that a user passes as `--config-dir`."""

from importlib import resources
from pathlib import Path

from hydra.conf import HydraConf

from lmgtorch.errors import InputError


def own_folders(hydra: HydraConf) -> list[str]:
    sources = hydra.runtime.config_sources
    return [str(Path(source.path).resolve()) for source in sources if source.provider == "command-line"]


def require_none_hidden(hydra: HydraConf) -> None:
    """Hydra takes the first file with a name, which is the built-in one, and says nothing of the user's."""
    main = next(source for source in hydra.runtime.config_sources if source.provider == "main")
    built_in = Path(main.path) if main.schema == "file" else Path(str(resources.files(main.path)))
    used = [f"{group}/{name}.yaml" for group, name in hydra.runtime.choices.items()]
    for folder in map(Path, own_folders(hydra)):
        for file in (*used, f"{hydra.job.config_name}.yaml"):
            if (
                (folder / file).is_file()
                and (built_in / file).is_file()
                and not (folder / file).samefile(built_in / file)
            ):
                raise InputError(f"{folder / file} is hidden by the built-in {file} and would be ignored; rename yours")
