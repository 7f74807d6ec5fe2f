"""The elementary functions, written once as expressions for float32 and float64. Each is within 2 ULP."""
