"""Stages whose body is an async method."""
