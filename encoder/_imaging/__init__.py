"""From an image and a recipe to a data URL. Knows nothing of the cache."""
