"""Rich display of results in a notebook."""

from pkgutil import resolve_name

# Resolved by name when called: `describe` is in the output layer, which imports every Displayable class.
_DESCRIBE_FUNCTION = "ncore:describe"


class Displayable:
    """A mixin that implements IPython's display protocol with `ncore.describe`."""

    def _repr_html_(self) -> str:
        return resolve_name(_DESCRIBE_FUNCTION)(self).html

    def _ipython_display_(self) -> None:
        resolve_name(_DESCRIBE_FUNCTION)(self)._ipython_display_()
