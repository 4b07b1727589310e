"""The one route from a table and options to a fitted model."""
