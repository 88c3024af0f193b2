"""Stands in for the networks' scoring of a face."""


class ScriptedFace:
    def __init__(self, grid_shape, evidence_of):
        """`evidence_of` takes the first view and the grid's shape."""
        self.grid_shape, self.views, self.last_views = grid_shape, [], {}
        self._evidence_of = evidence_of

    def add(self, view):
        self.views.append(view)

    def work_ahead(self, earlier_part):
        pass

    def evidence(self):
        return self._evidence_of(self.views[0], self.grid_shape)
