"""Where results go: one module a format, and `outputs.Outputs` to write a run to several at once."""
