"""What a user states: ops, their inputs, subjects and tolerances."""
