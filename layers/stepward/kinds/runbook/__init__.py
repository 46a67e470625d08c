"""Runbooks: stages of kind "node", which a worker leaves by asking for an edge and passing its checks.

checks.py    the kinds of check, as files and requests spell them
nodes.py     what a node holds, and which of its checks is due
moves.py     policy's side: carrying out a move, one check at a time
requests.py  the worker's side: asking for a move, reporting a result, adding checks
view.py      the current node, as its worker is shown it
"""
