"""Iterative solvers. They see operators and tall matrices, and never where those are."""
