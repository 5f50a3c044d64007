"""The provider's errors, split by whether a retry can help. A message names the cause and the way out.

FlowsError
├── TransientError    a later try may succeed, so Airflow's retries apply
└── PermanentError    the task fails at once
    ├── ConfigError   an option or connection is wrong
    └── DataError     the data cannot be stored as asked
"""


class FlowsError(Exception):
    """The root of every error that the provider raises."""


class TransientError(FlowsError):
    """A later try may succeed."""


class PermanentError(FlowsError):
    """No retry can mend this."""


class ConfigError(PermanentError, ValueError):
    """An option or a connection is wrong."""


class DataError(PermanentError):
    """The data cannot be stored or delivered as asked."""
