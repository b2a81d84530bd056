"""The Hydra configuration. An installed lmgtorch has it as `lmgtorch.conf`."""
