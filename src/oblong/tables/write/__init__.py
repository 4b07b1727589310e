"""From cells back to files."""
