"""What `_pool` needs to know of its process: how many cores it may use, and how to survive a fork."""
