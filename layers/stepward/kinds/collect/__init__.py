"""Stages that collect slots."""
