"""Treatments that start at different dates: the imputation estimator and its event study."""
