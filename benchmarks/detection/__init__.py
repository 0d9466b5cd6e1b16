"""How many wrong kernels the oracle catches, and how well it shrinks and explains them."""
