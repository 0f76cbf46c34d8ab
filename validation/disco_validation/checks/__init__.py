"""The gate's checks, a file for each subject. `all_checks` runs them."""
