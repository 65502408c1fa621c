"""Ops on sequences: rows cut by offsets, recurrent layers and decoding."""
