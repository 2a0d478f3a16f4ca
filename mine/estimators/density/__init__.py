"""A difference of held-out log-likelihoods, which has no ceiling and is no bound. method.py has its steps in order."""
