import os
import sys

# Tests run in parallel on tiny inputs, where more threads only compete. torch reads this when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import speechbrain
from hypothesis import settings

# Hypothesis reads __file__ of every module, which makes SpeechBrain's lazy redirects raise ImportError.
for name, module in list(sys.modules.items()):
    if isinstance(module, speechbrain.utils.importutils.DeprecatedModuleRedirect):
        del sys.modules[name]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

crashed_test_ids = set()


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem, report, sched):
    """Repeat a test once if its xdist worker dies. A worker also holds the native threads of all its earlier tests.

    The summary counts it as "crashed". A test that ends a second worker fails.
    """
    if crashitem not in crashed_test_ids:
        crashed_test_ids.add(crashitem)
        report.outcome = "crashed"
        sched.mark_test_pending(crashitem)
        print(f"\nRepeating {crashitem}, whose worker died")
