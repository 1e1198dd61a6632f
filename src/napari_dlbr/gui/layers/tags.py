"""The keys that we keep in a layer's metadata."""

ROLE = "dlbr role"
"""What a layer shows of a result, such as "template" or "landmarks". Raw stacks have no role."""

BRAIN = "dlbr brain"
"""The name of the brain that a layer belongs to."""

TEMPLATE = "dlbr template"
"""On a template's layer, its checksum."""

OWNER = "dlbr owner"
"""On layers that a dock's next result replaces, a number that stands for the dock."""

REDRAW = "dlbr redraw"
"""On a layer that is drawn differently in 2D and 3D, a function that gives its data. It takes the
axis that the slider runs along, or None for 3D."""

SENT = "dlbr sent"
"""On a layer that was sent through a result, and so is no new stack to register."""
