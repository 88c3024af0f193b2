from tests.support.emulated_rig import bundle, serve

__all__ = ["bundle", "serve"]
