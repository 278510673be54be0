"""The search for a change that makes a failed audit pass."""
