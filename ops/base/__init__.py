"""What every op is made of: its declaration and traits, the kernel's contract, and packed weights. It holds no op."""
