"""Value functions, one a file: each maps a state to v."""
