"""From data to a model: how much memory it needs, and which kind predicts best."""
