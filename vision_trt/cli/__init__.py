"""The command line: options, progress and exit codes. It imports the rest only when a command runs."""
