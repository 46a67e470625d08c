"""Reads runbooks from YAML."""
