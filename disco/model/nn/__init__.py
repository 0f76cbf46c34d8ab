"""AbductionNet and ActionNet, and the encodings of their inputs."""
