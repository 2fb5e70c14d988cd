"""What agents share, apart from any algorithm: base classes, options and hooks."""
