"""From a user's files or catalog tables to typed columns."""
