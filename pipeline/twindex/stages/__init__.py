"""The stages of a build, one to a module. `pipeline.run_build` joins them, and is the place to start.

A stage is a function that runs on the driver and adds tasks to the Dask graph. The tasks follow it in its
module. They read the source and write the store themselves, and the driver fetches only counts. Nothing that
they compute depends on how many workers there are, or on which of them runs what.
"""
