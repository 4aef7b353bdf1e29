// Makes 6 calls on each of 50 keys for every line of input, and prints how many passed.
async function main() {
  const limiter = require("redis").createClient({ url: process.env.LIMITER_URL });
  await limiter.connect();
  for await (const _ of require("readline").createInterface(process.stdin)) {
    const replies = await Promise.all(Array.from({ length: 300 }, (_, i) => limiter.sendCommand(["CL.THROTTLE", `key${i % 50}`, "9", "1", "3600"])));
    console.log(replies.filter(([denied]) => !denied).length);
  }
  await limiter.quit();
}

main();
