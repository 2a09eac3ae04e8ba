"""The general path: calls are resolved as they run, and recorded on a tape."""
