"""Representations of the value function, one a file."""
