// Ask limiterd over HTTP, with no library: node with_http.js KEY
async function main(key) {
  const answer = await fetch(`${process.env.LIMITER_HTTP ?? "http://127.0.0.1:8080"}/v1/allow`, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${process.env.LIMITER_TOKEN ?? "none"}` },
    body: JSON.stringify({ rule: "demo", key }),
    signal: AbortSignal.timeout(5000),
  });
  const decision = await answer.json();
  if (decision.error) throw new Error(decision.error); // a denial is no error, though its status is 429
  console.log(decision.allowed ? "allowed" : "denied", decision.remaining);
}

main(process.argv[2]);
