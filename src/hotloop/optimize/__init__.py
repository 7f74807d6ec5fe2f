"""Program to program: simplifying, finding independent loops, fusing, and fixing the numerics."""
