"""Functions, loops and branches, and the bodies that they are made of."""
