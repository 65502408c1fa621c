"""Translates each format's ops into the graph's primitives. The files at this level know no format."""
