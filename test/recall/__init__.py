"""Measures whether the right memory reaches the prompt. docs/reference/recall.md gives the method."""
