"""Infer a task from a Gymnasium environment: its state, its ranges, its reward and its termination."""
