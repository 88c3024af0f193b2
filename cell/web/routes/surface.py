"""Parts to look at: a recipe's shape, and what lies on it."""

from fastapi import APIRouter, Depends, HTTPException, Response

from cell.records import names
from cell.records.reader import Records
from cell.records.setups import Setup
from cell.reports.shape import shape_json
from cell.web.routes.parameters import TheRecords, may_view

router = APIRouter(prefix="/api", tags=["Records"], dependencies=[Depends(may_view)])

_UNCHANGING = {"Cache-Control": "private, max-age=86400, immutable"}


@router.get("/recipes/{recipe}/shape", response_class=Response)
def get_recipe_shape(recipe: str, records: TheRecords) -> Response:
    """The part's triangles and faces, as each side lies, by the recipe's latest version."""
    return Response(shape_json(_latest(records, recipe).recipe), media_type="application/json")


@router.get("/shapes/{recipe_sha256}", response_class=Response)
def get_shape(recipe_sha256: str, records: TheRecords) -> Response:
    """The same, by the version that an inspection names."""
    if (setup := records.setup_with(recipe_sha256)) is None:
        raise HTTPException(404, "No recipe has that hash")
    return Response(shape_json(setup.recipe), 200, _UNCHANGING, "application/json")


def _latest(records: Records, recipe: str) -> Setup:
    if recipe not in names.recipes(records):
        raise HTTPException(404, "No recipe has that name")
    return records.latest_setup(recipe)
