"""What people and other systems are told of a workflow or a run: exports, spans and costs."""
