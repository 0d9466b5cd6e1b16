"""The checks that the gate makes on a launch. Each is an `Observer`, and knows of no other."""
