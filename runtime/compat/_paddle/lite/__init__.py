"""What is behind Paddle-Lite's interface."""
