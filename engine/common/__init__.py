"""Building blocks that the other packages share: concurrency, settings, errors and the change feed."""
