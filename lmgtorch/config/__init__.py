"""From plain settings, as Hydra composes them or a run stores them, to the library's objects."""
