"""From terms to a design."""
