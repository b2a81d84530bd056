"""The feedback loop around a policy: its observer, the rest point that it aims at, and its tuning."""
