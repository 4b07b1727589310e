"""Lags and leads: columns that a table gains from its other rows."""
