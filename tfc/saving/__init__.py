"""Writing models: frozen graphs, SavedModels, and graphs that were edited."""
