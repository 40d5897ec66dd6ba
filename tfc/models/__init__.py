"""Loading, running, freezing and exporting models."""
