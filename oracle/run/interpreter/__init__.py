"""Corrections that make Triton's interpreter compute what a GPU does. `install` applies them."""
