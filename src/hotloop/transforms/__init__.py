"""Derivatives and `vmap`: a function is traced into a block, and statements made from it are emitted in its place."""
