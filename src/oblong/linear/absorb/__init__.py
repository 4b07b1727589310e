"""Absorbed effects: least squares beside categories whose dummies are never formed."""
