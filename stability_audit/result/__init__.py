"""What an audit found, and the folder that keeps it."""
