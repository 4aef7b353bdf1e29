// Ask limiterd with node-redis: node with_redis.js KEY
const { createClient } = require("redis");

async function main(key) {
  const limiter = createClient({ url: process.env.LIMITER_URL ?? "redis://127.0.0.1:6379" });
  await limiter.connect();

  // A rule that is declared in limiterd's rules file.
  const [allowed, , left] = await limiter.sendCommand(["RF.ALLOW", "demo", key]);
  console.log(allowed ? "allowed" : "denied", left);

  // A limit that the call brings: a bucket of 5, of which 30 come back in 3,600 seconds.
  const [denied, , remaining] = await limiter.sendCommand(["CL.THROTTLE", key, "4", "30", "3600"]);
  console.log(denied ? "denied" : "allowed", remaining);
  await limiter.quit();
}

main(process.argv[2]);
