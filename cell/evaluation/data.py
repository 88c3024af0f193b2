"""Whatever `DATA` names."""

from pathlib import Path

from cell.evaluation.inspections import data_folder_of, labelled_inspections, training_data
from cell.records.errors import StorageError
from cell.records.layout import is_inspection
from models.data.entries import DataSet
from models.data.images import DataError
from models.data.layouts import read_layout


def read_data(data: Path) -> DataSet:
    """Raises DataError."""
    try:
        if data_dir := data_folder_of(data):
            return training_data(*labelled_inspections(data_dir, data))
    except StorageError as error:
        raise DataError(str(error)) from error
    if is_inspection(data):
        raise DataError(f"{data} is not in its data folder. Copy the whole data folder")
    return read_layout(data)
