"""Finds the GPU gangs that fragmentation keeps waiting, and makes room for them."""
