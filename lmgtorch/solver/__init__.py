"""Collocation solvers, and the checks of their answers."""
