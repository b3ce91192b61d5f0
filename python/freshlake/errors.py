"""The exceptions, sorted by what to do about them."""


class FreshlakeError(Exception):
    """The base of Freshlake's exceptions. By itself, it stands for a failure of unknown kind."""


class InputError(FreshlakeError, ValueError):
    """An argument, a row or an expression must be corrected."""


class TableNotFoundError(InputError):
    """There is no Delta table at the location."""


class TableExistsError(InputError):
    """There is a Delta table at the location already."""


class RetryableError(FreshlakeError):
    """The same call may succeed later."""


class CommitUnknownError(FreshlakeError):
    """Storage did not say whether a commit landed.

    A writer's commit is safe to repeat, and so is one with an epoch. After any other, look at the
    table first.
    """


class ReopenError(FreshlakeError):
    """The table or the writer can no longer be used. Open it again."""


class PositionMovedError(ReopenError):
    """A source's position is not where a write expects it. Read the source from `positions()`."""


class CorruptError(FreshlakeError):
    """A file of the table or of a store is damaged or gone."""


class UnsupportedError(FreshlakeError):
    """The table needs something that this release lacks, or forbids the call."""


class ForkError(FreshlakeError):
    """Freshlake was used in a process that was forked after Freshlake had started its threads."""


class FreshlakeWarning(UserWarning):
    """The call went on, but its result may not be what was meant."""
