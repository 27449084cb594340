"""Rounds and turns: the processes that time a model, and the supervisor's control of them."""
