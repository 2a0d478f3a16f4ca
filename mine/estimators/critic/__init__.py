"""MINE: a trained critic. method.py has its steps in order."""
