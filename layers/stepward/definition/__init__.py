"""What a workflow compiles to: its graph, and the manifest that carries it to the Lambdas."""
