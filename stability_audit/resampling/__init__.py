"""The plan of fits: who is held out, and which rows each fit trains on."""
