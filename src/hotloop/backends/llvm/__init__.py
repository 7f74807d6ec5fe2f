"""The CPU back end: LLVM text with explicit vectors."""
