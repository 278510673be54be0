"""Reads a fitted tree model, of any library and behind any column-wise steps, into one `Forest`."""
