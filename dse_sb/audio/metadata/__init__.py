"""What a file holds besides samples, and how each output format stores it.

Between two files of one format, metadata is copied as bytes, so that nothing depends on our understanding it. Between
two formats it passes through `description.Metadata`, which FFmpeg reads.
"""
