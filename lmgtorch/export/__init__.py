"""Controllers for machines without torch."""
