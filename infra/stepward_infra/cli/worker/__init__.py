"""A runbook's worker on the command line: its commands, and the checks that run on its machine."""
