"""The second step: cuts a document's blocks into knowledge pieces."""
