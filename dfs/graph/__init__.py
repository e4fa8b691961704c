"""Neighbour search, feature similarity, and the graphs and operators made of them."""
