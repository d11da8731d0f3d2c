"""Matrices that are made of other matrices. They hold values only."""
