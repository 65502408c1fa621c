"""Matrix products, with the epilogues that they finish with, and attention."""
