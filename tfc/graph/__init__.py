"""Building and walking graphs."""
