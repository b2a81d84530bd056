name: riccati  # the local law alone, in any dimension
gentleness: null  # multiplies the weight on the action, for a lower gain; null: chosen by rollouts
