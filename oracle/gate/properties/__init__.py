"""What must hold of a subject beyond right values."""
