"""Ask limiterd over HTTP, with no library: python3 with_http.py KEY"""
import json
import os
import sys
import urllib.error
import urllib.request

request = urllib.request.Request(
    os.environ.get("LIMITER_HTTP", "http://127.0.0.1:8080") + "/v1/allow",
    json.dumps({"rule": "demo", "key": sys.argv[1]}).encode(),
    {"Content-Type": "application/json", "Authorization": "Bearer " + os.environ.get("LIMITER_TOKEN", "none")},
)
try:
    decision = json.load(urllib.request.urlopen(request, timeout=5))
except urllib.error.HTTPError as answer:
    if answer.code != 429:  # a denial is an answer too
        raise
    decision = json.load(answer)
print("allowed" if decision["allowed"] else "denied", decision["remaining"])
