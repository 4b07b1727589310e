"""Blocks of rows with named roles, and the drivers that pass over them."""
