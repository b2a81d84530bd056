"""Loops around the solver: rounds of learning, and the choice of α over an uncertainty set."""
