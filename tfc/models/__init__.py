"""Opening, repairing, running and saving model files."""
