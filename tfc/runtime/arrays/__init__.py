"""`traced`, and the engine that runs a builder on arrays."""
