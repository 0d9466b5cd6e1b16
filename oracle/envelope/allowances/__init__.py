"""Ways in which a right kernel may differ from its reference."""
