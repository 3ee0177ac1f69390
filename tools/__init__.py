"""The `dataurl-cache` command. Internal: its contract is its flags and its JSON."""
