"""Python calls as tasks: futures, waits, groups and maps. These are the parts of the extension `_pool`."""
