"""Has one module for each way to stop a pod: its candidates, and how it starts, shows and is undone."""
