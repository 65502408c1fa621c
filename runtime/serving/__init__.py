"""Which of a predictor's calls run, when, and together with which; and the count of them."""
