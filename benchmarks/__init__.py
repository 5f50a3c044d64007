"""Times the provider beside its peers. Run `make bench`, or `python -m benchmarks --help`."""
