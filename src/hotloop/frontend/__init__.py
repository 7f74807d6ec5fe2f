"""Function and arguments to program: a partial evaluator over the AST, and the guards on all that it read."""
