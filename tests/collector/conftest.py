from tests.e2e.conftest import lab, models

__all__ = ["lab", "models"]
