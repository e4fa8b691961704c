"""Opening and checking input."""
