"""Keys, the memory tier, the stores and their upkeep. Internal, and knows nothing of images."""
