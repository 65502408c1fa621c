"""What is behind Paddle's three interfaces: `fluid`, `inference` and `lite`."""
