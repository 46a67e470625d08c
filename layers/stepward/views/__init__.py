"""A run as callers and hooks see it: the shapes of that JSON, and how it is made."""
