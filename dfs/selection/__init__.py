"""The greedy loop, its five objectives, and the summary of X that they work on."""
