"""Two-stage least squares, and the checks and intervals that its instruments call for."""
