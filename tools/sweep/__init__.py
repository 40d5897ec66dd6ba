"""A seeded search for inputs on which an op ends the process. Run it as `python -m tools.sweep`."""
