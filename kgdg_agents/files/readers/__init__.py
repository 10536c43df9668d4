"""The first step: reads the bytes of each format as blocks."""
