"""Cox regression, for times to an event."""
