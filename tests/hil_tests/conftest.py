from tests.cell.simulation.emulation.served import bundle, serve

__all__ = ["bundle", "serve"]
