"""All that exists only under `run`. Jobs import this package, so it loads nothing itself."""
