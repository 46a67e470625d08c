"""Reads workflows and tools from Python source, running none of it."""
