"""Why a Lambda is not read."""


class Damaged(Exception):
    """The bytes are not what the Python that is being tried would have written."""


class Unreadable(Exception):
    """The code does what tfc does not follow. The text comes after "the layer"."""

    def __init__(self, problem: str, key: str | None = None, **options: object) -> None:
        super().__init__(problem)
        self.key = key  # For `custom_layers=`, if there is a better one than the layer's name.
        self.options = options  # An example of what the user could state, so that it is read.
