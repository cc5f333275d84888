"""A sandbox on one of an episode's trees, for a person to look around in."""
