"""Building, joining and retyping ONNX graphs. Importing this is slow, so warm starts never do."""
