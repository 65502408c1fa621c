"""Other native code on our cores: C function pointers, the header's folder, and threadpoolctl's limit."""
