"""The exact integer program finds and proves minimal plans on a small cluster or a part of a large one."""
