"""What spans the steps, from plain settings to a folder of results."""
