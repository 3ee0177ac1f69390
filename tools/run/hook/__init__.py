"""What `run` puts into every process. Its files are imported there as top-level modules."""
