"""Makes 6 calls on each of 50 keys for every line of input, and prints how many passed."""
import os
import sys

import redis

limiter = redis.Redis.from_url(os.environ["LIMITER_URL"])
for _ in sys.stdin:
    pipeline = limiter.pipeline()
    for i in range(300):
        pipeline.execute_command("CL.THROTTLE", f"key{i % 50}", 9, 1, 3600)
    print(sum(1 - reply[0] for reply in pipeline.execute()), flush=True)
