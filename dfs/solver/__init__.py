"""Iterative solvers. They see operators and row-partitioned matrices, and never where those are."""
