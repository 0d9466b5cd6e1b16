"""Stand-ins for hardware that this machine lacks."""
