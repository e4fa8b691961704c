"""The dataset that every reader returns, and that every fit and writer takes."""
