"""The worst that a hostile model can do with each tool that has effects. It claims only what declarations enforce.

tools.py      who calls a tool, and what stands before it
arguments.py  which arguments a caller is free to choose
bounds.py     the most that the calls can add up to
table.py      all of that, for a person
"""
