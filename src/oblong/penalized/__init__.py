"""Lasso, ridge, forward selection and held-out scores, which several families share."""
