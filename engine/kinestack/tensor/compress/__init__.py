"""A volume compressed to a core and its factors, and expanded again."""
