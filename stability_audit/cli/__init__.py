"""The command line. Modules that `--help` needs import nothing heavy at their top."""

from stability_audit.cli.app import main

__all__ = ["main"]
