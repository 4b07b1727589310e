"""Generalised linear models: yes/no, count and positive responses on tall tables."""
