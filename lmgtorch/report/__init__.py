"""Figures, the HTML page, TensorBoard and the terminal."""
