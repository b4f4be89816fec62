"""The visual microphone."""
