"""The rules for rows that every engine shares: columns, periods, weights, profiles and drift."""
