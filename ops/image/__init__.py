"""Ops on NHWC images: convolutions, pooling, resizing, sampling and boxes."""
