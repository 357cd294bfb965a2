# The daemon's settings, such as `min-age: 30m`. examples/config.yaml lists them all.
