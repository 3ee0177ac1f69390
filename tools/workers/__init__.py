"""Spread the files of a dataset over threads and processes, for `check` and `warm` alike."""
