"""From the IR to something that runs. Back ends know no layer."""
