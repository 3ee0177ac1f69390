"""The command's questions about a cache, which are answered without writing."""
