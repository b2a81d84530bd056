"""What happens without control, for each kind of action."""
