"""Renders the HTML page of `defrag report`."""
