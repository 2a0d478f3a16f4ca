"""Turns rows into the critic's inputs, with maps fitted on training rows. All of it runs on the CPU."""
