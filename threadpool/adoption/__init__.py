"""Makes the other libraries of the process compute on our permits."""
