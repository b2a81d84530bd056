"""The one check that every answer passes: rollouts of its policy on the model."""
