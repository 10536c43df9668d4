"""Recasts any corpus as what a chat about documents asks of its writer (`--one-passage`)."""
