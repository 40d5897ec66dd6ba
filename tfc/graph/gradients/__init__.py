"""Reverse-mode gradients: the pass, the registry of rules, and the rules that tfc brings."""
