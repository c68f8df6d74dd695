"""SuperPoint (DeTone and others, 2018): keypoints and their descriptors."""
