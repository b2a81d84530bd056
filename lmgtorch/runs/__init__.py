"""The folders that results are stored in."""
