"""What a plan comes to, for a program and for a person."""

from collections.abc import Iterator
from typing import Any

from cell.commissioning.planning.landmarks import stands_before_table
from cell.commissioning.planning.planner import Gap, Plan
from cell.configuration.faces import Limits
from cell.configuration.inspected import UNREACHABLE, inspected_surface


def summary(plan: Plan) -> dict[str, Any]:
    return {
        "views": len(plan.views),
        "cycle_s": round(plan.cycle_s, 2),
        "faces": [
            {
                "name": name,
                "area_mm2": round(area_mm2),
                "views": len(face.views),
                "reachable": round(face.reachable_share, 4),
                "covered": round(face.covered.area / area_mm2, 4),
            }
            for name, face in plan.faces.items()
            for area_mm2 in [face.face.inspected().area]
        ],
        "smallest": {zone: limits.model_dump() for zone, limits in plan.smallest.items()},
        "not_inspected": [vars(gap) | {"area_mm2": round(gap.area_mm2)} for gap in plan.gaps],
        **inspected_surface(plan.recipe).to_json(),
    }


def describe(plan: Plan) -> Iterator[str]:
    inspected = inspected_surface(plan.recipe)
    yield f"{'Face':<16}{'Area mm²':>10}{'Inspected':>11}{'Views':>7}"
    for name, face in plan.faces.items():
        area_mm2, inspected_mm2 = face.face.surface().area, plan.inspected_mm2(name)
        yield f"{name:<16}{area_mm2:>10,.0f}{inspected_mm2:>11,.0f}{len(face.views):>7}"
    yield "\nSmallest flaws that the optics resolve:"
    yield from (f"  {zone:<22}{_sizes(limits)}" for zone, limits in plan.smallest.items())
    if plan.recipe.measures_relief:
        floors = sorted({face.floors.by_width() for face in plan.recipe.faces()})
        yield from (f"  Relief stands out from {words} wide" for words in floors)
    yield "\nNot inspected:"
    within_faces = [
        Gap(each.name, each.area_mm2 or 0, each.because, each.because)
        for each in inspected.exclusions
        if each.face and each.name != f"{each.face}/{UNREACHABLE}"
    ]
    yield from (f"  {_gap(gap)}" for gap in [*within_faces, *plan.gaps])
    yield f"\n{inspected.statement}, which is {plan.visible_mm2:,.0f} mm² without the underside"
    yield f"{len(plan.views)} views; predicted cycle {plan.cycle_s:.1f} s"
    yield f"Plan for {plan.recipe.name}: {'FAIL' if plan.unexcused else 'PASS'}"


def doubts(plan: Plan) -> Iterator[str]:
    """What may go wrong on the cell, though the plan is sound."""
    robot = plan.stages[0].robot
    pose = robot.table_from_camera(robot.posture(plan.recipe.load_pose))
    if not all(stands_before_table(stage, pose) for stage in plan.stages):
        yield (
            "From the load pose, one side of the part is seen against the room and not the table."
            " A part of the room's colour will be refused as wrong_part: collect every colour"
        )


def _sizes(limits: Limits) -> str:
    dent = f", dent {limits.dent_depth_um:g} µm deep" if limits.dent_depth_um else ""
    return (
        f"scratch {limits.scratch_length_mm:g} mm long,"
        f" missing paint {limits.lack_of_paint_width_mm:g} mm wide{dent}"
    )


def _gap(gap: Gap) -> str:
    reason = (
        ""
        if gap.excluded_because in (None, gap.obstacle)
        else f" (excluded: {gap.excluded_because})"
    )
    return f"{gap.name:<22}{gap.area_mm2:>9,.0f} mm²  {gap.obstacle}{reason}"
