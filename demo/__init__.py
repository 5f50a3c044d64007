"""Stand-in services, sample data and the runner behind `make demo`. Not part of the wheel."""
