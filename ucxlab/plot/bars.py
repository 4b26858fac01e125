"""Many intervals as one artist."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ucxlab.plot.columns import Floats


def draw(ax: Axes, left: Floats, right: Floats, top: Any, height: Any, **look: Any) -> None:
    """Each has an outline, so that one of no length is still seen."""
    top = np.broadcast_to(top, left.shape)
    corners = [(left, top), (right, top), (right, top + height), (left, top + height)]
    shapes = np.stack([np.column_stack(corner) for corner in corners], axis=1)
    ax.add_collection(PolyCollection(list(shapes), **{"linewidths": 0.6, **look}), autolim=False)
