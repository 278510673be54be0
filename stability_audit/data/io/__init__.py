"""Turns a file into a table: `formats` gives its cells, `columns` their meaning and `table` their roles.

`conversion` parses the cells of new rows, from any source, as the features of a fitted explainer.
"""
