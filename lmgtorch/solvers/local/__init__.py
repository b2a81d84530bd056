"""Near the target: the state to hold, the linear law that holds it, and the region in which that law works."""
