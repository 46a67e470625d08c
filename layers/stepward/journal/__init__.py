"""The stored facts, and the state that they fold into."""
