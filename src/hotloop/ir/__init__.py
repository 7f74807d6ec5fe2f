"""The intermediate representation: expressions, statements, programs and schedules."""
