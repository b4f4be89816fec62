"""From frames to the signals of an object's own motion."""
