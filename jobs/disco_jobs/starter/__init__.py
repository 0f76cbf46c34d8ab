"""`disco init`: a config to start from."""
