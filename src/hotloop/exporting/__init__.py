"""A kernel as an object file, with a C header and a Fortran module. None of them needs Python."""
