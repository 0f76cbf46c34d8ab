"""The night's report: one HTML page that needs nothing outside itself."""
