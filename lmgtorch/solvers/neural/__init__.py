"""The solver that imposes the equation at sampled states, with networks for v and for the policy."""
