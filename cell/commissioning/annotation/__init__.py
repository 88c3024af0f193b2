"""From a label drawn on one view to the masks of every view, by way of the mesh."""
