"""Multiple imputation: several completed tables, which differ as much as the gaps are in doubt."""
