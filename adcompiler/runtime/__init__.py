"""All that generated code imports."""
