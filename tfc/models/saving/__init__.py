"""Writing models: frozen graphs and SavedModels."""
