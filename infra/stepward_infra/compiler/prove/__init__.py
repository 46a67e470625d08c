"""Proves claims about gates: on the graph, and again on the emitted state machine."""
