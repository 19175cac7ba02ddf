"""The stages of a build, one to a module. `pipeline` joins them.

Tasks read the source and write the store themselves, and return only small summaries. Nothing that they
compute depends on how many workers there are, or on which of them runs what.
"""
