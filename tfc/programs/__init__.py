"""What a call runs, and the ways to call it."""
