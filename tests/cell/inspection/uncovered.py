from cell.inspection.coverage import Coverage


def uncovered_area(grid, views):
    coverage = Coverage(grid)
    for seen in views:
        coverage.add(seen)
    return coverage.uncovered(())
