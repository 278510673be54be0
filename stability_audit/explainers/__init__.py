"""Explainers: each turns a fitted model and some rows into one attribution per row and feature."""
