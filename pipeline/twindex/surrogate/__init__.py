"""The surrogate table of Jin, Wang and Gedeon (2000): a hybrid network files each item under a few bits."""
