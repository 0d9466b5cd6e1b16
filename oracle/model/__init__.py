"""The records that one stage hands to the next. They depend on nothing else in the oracle."""
