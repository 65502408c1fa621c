"""`oarlock exec` puts this folder on PYTHONPATH, so it must hold no module but sitecustomize."""
