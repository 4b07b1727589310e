"""What the families share about linear models."""
