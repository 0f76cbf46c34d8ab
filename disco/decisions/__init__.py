"""From scores to decisions: evaluation, promotion and allocation, one batch of rows at a time."""
