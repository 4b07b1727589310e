"""Tiles, triangular factors and products over blocks of rows."""
