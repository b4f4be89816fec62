"""Studies: a batch from a table of recordings, with curves, groups and tests."""
