"""The result of a selection, and its file format."""
