"""Checks the invariants of `functions/policy.py`, from the imported objects and the tools' real types.

policy.py       which of them are in force
types.py        what may be at a path into a tool's arguments or its result
comparisons.py  whether the names in each exist, and can be compared
evidence.py     whether a run can produce each `After`'s evidence in time
lock.py         the names under which keys and sums are stored
"""
