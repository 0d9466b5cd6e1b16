"""Fresh cases until the time is up. Jobs hunt, and the campaign keeps what they find."""
