"""The one reader and the one writer of datasets, under `warm` and `inline`."""
