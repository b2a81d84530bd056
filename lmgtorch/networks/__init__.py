"""The pieces that a neural value function and a neural policy share."""
