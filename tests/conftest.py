import os
import sys

# Tests run in parallel on tiny inputs, where more threads only compete. torch reads this when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import speechbrain
from hypothesis import settings

# Hypothesis reads __file__ of every module, which makes SpeechBrain's lazy redirects raise ImportError.
for name, module in list(sys.modules.items()):
    if isinstance(module, speechbrain.utils.importutils.DeprecatedModuleRedirect):
        del sys.modules[name]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
