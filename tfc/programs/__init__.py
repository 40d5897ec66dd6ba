"""What a call runs, the ways to call it, and whether its rows may share a run."""
