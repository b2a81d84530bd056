"""Baselines, the controller, and its file."""
