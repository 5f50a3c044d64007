"""REST APIs as a source. `transport`, `retries` and `secrets` serve any HTTP client."""
