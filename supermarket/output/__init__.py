"""The one rule for every command that writes.

A command never destroys a file that it did not write or that someone has changed since, never writes over or among
its inputs, holds a lock on its output, and leaves a whole result or the old one.
"""

from supermarket.output.folder import Output, claim, new_earlier_run

__all__ = ["Output", "claim", "new_earlier_run"]
