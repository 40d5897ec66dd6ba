"""Why a Lambda is not read."""


class Damaged(Exception):
    """The bytes are not what the Python that is being tried would have written."""


class Unreadable(Exception):
    """The code does what tfc does not follow. The text comes after "the layer"."""

    def __init__(self, problem: str, **options: object) -> None:
        super().__init__(problem)
        self.options = options  # An example of what the user could state, so that it is read.
