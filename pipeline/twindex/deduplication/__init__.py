"""Finding the copies in an index, or of its items in another source. Nothing is written or deleted.

For pictures, workers read every file once (`sketching`), pick out likely pairs (`candidates`), and compare
those on the files themselves (`confirming`). `groups` and `other` drive these steps.
"""
