"""Overlap of decoding, inference and output, in order and in bounded memory."""
