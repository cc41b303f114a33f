"""The GPU tests, the GPU benchmark and the sweep of the Triton schedule, as one command."""
