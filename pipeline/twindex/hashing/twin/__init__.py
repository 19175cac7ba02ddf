"""The twin hasher (Emara, Fakhr and Abdelhalim, 2016), whose equations the docstrings cite by number."""
