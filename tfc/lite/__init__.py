"""LiteRT: the TFLite flatbuffer's schema, and running one. Nothing here needs libtensorflow."""
