"""Speed and memory, as ratios taken side by side. Run `python -m benchmarks --help`."""
