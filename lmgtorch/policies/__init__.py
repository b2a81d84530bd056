"""Policies, one a file: each maps a state to an action."""
