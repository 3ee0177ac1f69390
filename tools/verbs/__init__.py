"""What the verbs do. They return plain results, which `display` prints."""
