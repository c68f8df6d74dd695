"""Accuracy against ground truth: COCO mAP for detectors, and matching on homography folders."""
