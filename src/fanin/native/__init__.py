"""Making and running machine code on the CPU. Knows neither graphs nor programs."""
