"""From the files that a rig recorded to transitions at the control period."""
