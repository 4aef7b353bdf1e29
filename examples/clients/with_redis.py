"""Ask limiterd with redis-py: python3 with_redis.py KEY"""
import os
import sys

import redis

limiter = redis.Redis.from_url(os.environ.get("LIMITER_URL", "redis://127.0.0.1:6379"))
key = sys.argv[1]

# A rule that is declared in limiterd's rules file.
allowed, limit, remaining, retry_after_ms, *_ = limiter.execute_command("RF.ALLOW", "demo", key)
print("allowed" if allowed else "denied", remaining)

# A limit that the call brings: a bucket of 5, of which 30 come back in 3,600 seconds.
denied, limit, remaining, retry_after, reset_after = limiter.execute_command("CL.THROTTLE", key, 4, 30, 3600)
print("denied" if denied else "allowed", remaining)
