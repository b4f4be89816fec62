"""The benchmark cases, and their runner."""
