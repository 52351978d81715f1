"""The errors that users can cause. Each message says what is wrong and, where it can, what to do."""


class EigenlensError(Exception):
    """The base class of every error that the command line and the site show as a plain message."""


class InputError(EigenlensError, ValueError):
    """An argument or a data file cannot be used."""


class ImageError(InputError):
    """An image cannot be read."""


class ImageTooLargeError(ImageError):
    """An image exceeds the limit on pixels or bytes."""


class LibraryError(EigenlensError):
    """A library cannot be opened, read or written."""


class NotFoundError(LibraryError, LookupError):
    """The library has no such image or directory."""


class ModelError(EigenlensError):
    """A model is missing, damaged or not fitted yet."""
