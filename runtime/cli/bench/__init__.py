"""`oarlock bench`."""
