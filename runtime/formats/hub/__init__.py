"""Brings a model's files from the Hugging Face Hub."""
