"""Cutting an optimised graph into stages, and writing those that LiteRT runs as flatbuffers."""
