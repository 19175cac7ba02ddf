"""Search recall and speed, beside other libraries: python -m benchmarks.search"""
