"""Which part of a file with many channels or planes is the picture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Selection:
    channels: tuple[int, ...] | None = None  # up to three, counted from 0
    plane: int | None = None  # of a stack, counted from 0
    project: str | None = None  # how a stack's planes become one

    @classmethod
    def of(cls, channels: object = None, plane: object = None, project: object = None) -> "Selection":
        """From values as a user gives them."""
        return cls(None if channels is None else tuple(channels), plane, project)  # type: ignore[arg-type]

    def over(self, stored: "Selection") -> "Selection":
        """This choice, with a model's `stored` one wherever it makes none."""
        planes = stored if self.plane is None and self.project is None else self
        return Selection(self.channels or stored.channels, planes.plane, planes.project)


EVERYTHING = Selection()
