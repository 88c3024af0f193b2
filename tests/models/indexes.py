from models.data.index import read_table


def read_index(folder):
    return list(read_table(folder / "index.csv").entries)
