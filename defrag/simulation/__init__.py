"""Replays a workload on a model cluster, with and without defragmentation."""
