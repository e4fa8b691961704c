"""One file for each way of scoring columns."""
