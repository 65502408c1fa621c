"""`oarlock run`."""
