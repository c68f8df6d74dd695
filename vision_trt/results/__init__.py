"""What models return: plain dataclasses of parallel arrays."""
