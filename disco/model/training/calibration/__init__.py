"""What follows the networks: the wide path, its weight beside them, and each arm's mean. Start at `steps`."""
