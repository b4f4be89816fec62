"""Virtual sensors: the motion of named points and boxes."""
