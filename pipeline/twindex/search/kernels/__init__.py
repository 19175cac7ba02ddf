"""The compiled inner loops of search. They release the GIL, and need no particular instruction set."""
