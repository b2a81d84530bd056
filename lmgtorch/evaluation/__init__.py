"""Trials of a controller on a plant."""
