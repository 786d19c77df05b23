import os

from hypothesis import HealthCheck, settings

os.environ["RUST_BACKTRACE"] = "0"  # tract is slow to make one for each model that it refuses
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_common)
settings.register_profile("long", max_examples=3000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
