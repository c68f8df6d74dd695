"""One family a package: its graph pieces and its finishing step."""
