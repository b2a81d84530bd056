"""Solvers that impose the equation at the nodes of a grid."""
