"""All that `tools/` may use of the library. Whatever is not offered here can change freely."""
