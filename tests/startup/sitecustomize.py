"""On the path of every process that the tests start, where it saves a second or two of each."""

import atexit
import gc

# The collector would visit all of torch's objects many times on the way in, and again at the end.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
