"""The Great Expectations gate on the prepared tables."""
