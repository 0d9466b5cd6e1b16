"""How often `oracle tighten` and `oracle bench --against` raise a false alarm, or miss a loss."""
