"""Invariants judge each call after its arguments have been validated, and before it can run."""

from stepward import Limit

# One conversation books one table, even if an operator forks it.
one_table = Limit(1, of=["book_table"], per="run")
