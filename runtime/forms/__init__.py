"""The inputs and outputs that a plan cannot hold as users see them, and how each becomes plain arrays and back."""
