"""The HTML page of `defrag report`."""
