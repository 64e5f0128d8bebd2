"""Errors meant for users. Each message names the thing, the problem and the remedy."""


class MorphoscopeError(Exception):
    """Shown as it is, without a traceback."""


class SlideError(MorphoscopeError):
    """A slide file cannot be opened or read."""


class MissingScale(MorphoscopeError):
    """A slide's pixel size is needed and unknown."""


class NoImage(MorphoscopeError):
    """A slide is known only by its imported features."""


class NoTissue(MorphoscopeError):
    """A slide has no patch to analyse."""


class EncoderError(MorphoscopeError):
    """An encoder cannot be found, downloaded or loaded."""


class EncoderNotDownloaded(EncoderError):
    """An encoder is missing, and nobody has asked for its download."""


class CohortError(MorphoscopeError):
    """These patients and labels cannot be trained on or evaluated."""


class StorageError(OSError):
    """The disk is full, or the study's database cannot be used. Shown as it is, too.

    It is no MorphoscopeError, which would leave one slide out of a cohort and go on.
    """

    def __str__(self) -> str:
        return self.strerror or ""
