"""Tables of numbers in npy and HDF5 files.

Inspecting a file gives a `Matrix`: a small description of where its values lie, and in which state of which
files. Workers read rows by that description, so all of them see one state of the data, or fail.
"""
