"""Inlining calls, and turning variables and tables into constants."""
