"""What each command does beyond the gate. Its options and its output are in `oracle.cli`."""
