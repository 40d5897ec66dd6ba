"""Writing a SavedModel."""
