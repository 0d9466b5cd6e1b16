"""What each operation of Triton's IR computes, as a Hopper GPU does it."""
