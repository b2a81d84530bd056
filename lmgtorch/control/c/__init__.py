"""A controller as C: its portable form, its source, and that source compiled and called from Python."""
