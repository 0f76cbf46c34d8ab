"""The model: encoding, networks, training and the three layers of answers."""
