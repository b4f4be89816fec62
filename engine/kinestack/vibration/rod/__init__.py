"""Young's modulus of a clamped rod."""
