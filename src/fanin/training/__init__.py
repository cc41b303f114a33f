"""The training loop and the tasks that it runs.

Nothing is imported here, so that the command line can show the defaults in `settings` without loading torch.
"""
