"""Faults planted in a reference, to show which an op's inputs and tolerance would let through."""
