"""One HTML page about a selection, for someone who knows the data and not the method."""
