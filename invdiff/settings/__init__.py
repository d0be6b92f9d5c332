"""Every option of every command, one file a task. Nothing here imports torch."""

from invdiff.settings.method import Settings

__all__ = ["Settings"]
