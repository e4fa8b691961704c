"""From scores to picks: top, threshold and cover."""
