"""Covariances of coefficients, from the scores of any fit."""
