-- One decision on one key, with the meaning that package window gives it. The files of
-- this folder are one script, in the order of their names.
--
-- KEYS[1] is a hash with a field of numbers for each log ("L" and its name), each sliding
-- window ("V" and its length) and each token bucket's receipts ("R" and its name). A log is
-- named s (sliding), f (slots), p (a calendar period), t (a token bucket), b (a pause or a lockout) or o (an override, with its text in
-- "O" and its name), and a number.
-- KEYS[2] is a sorted set. Every score is 0, so members sort as text. An entry is
-- "log|time|order|cost|spread", and an open receipt "log.|time|nonce". Times are in microseconds.
-- KEYS[3], if given, remembers the answer to a remote client's call.
--
-- ARGV: op, cost, now (or ""), least time to live in ms, reserve, only named, receipt,
-- nonce, revocable, cost ahead, length of a pause, the client's stream, a waiter's patience, whether it heeds an override,
-- the text of the override, and then log, capacity, count, window, grain (or what has passed of a period) and the length of the
-- next month for each limit.
-- In place of a receipt, a record may list "age:cost" for admissions that were made while Redis was down.
-- Returns: status, tightest, remaining, retry after, reset after, receipt, and perhaps a detail.

local DENIED, ALLOWED, CROWDED, PAUSED, OUTDATED = 0, 1, 2, 3, 4
local SLIDING, SLOTS, PAUSE, LOCKOUT, OVERRIDE = 's0', 'f0', 'b0', 'b1', 'o0'
local MAX_WINDOWS, MAX_USED, PAGE = 32, 8e15, 128

local metaKey, entriesKey = KEYS[1], KEYS[2]
local op, cost, now, leastTTL = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local reserve, onlyNamed, receipt, nonce = ARGV[5] == '1', ARGV[6] == '1', ARGV[7], ARGV[8]
local revocable, ahead, pauseFor = ARGV[9] == '1', math.min(tonumber(ARGV[10]), MAX_USED), tonumber(ARGV[11])
local patience, heedsOverride, override = tonumber(ARGV[13]), ARGV[14] == '1', ARGV[15]
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end

local limits = {}
for i = 16, #ARGV, 6 do
  limits[#limits + 1] = {
    log = ARGV[i], kind = string.sub(ARGV[i], 1, 1),
    capacity = tonumber(ARGV[i + 1]), count = tonumber(ARGV[i + 2]), window = tonumber(ARGV[i + 3]), grain = tonumber(ARGV[i + 4]),
    following = tonumber(ARGV[i + 5]),
  }
end

-- logs are by name. views are the sliding windows by length, each with the sum of the entries after its cutoff.
local logs, views = {}, {}

-- Lua's own conversion keeps only 14 digits.
local function digits(n) return string.format('%.0f', n) end
local function position(name, time) return name .. '|' .. string.format('%017.0f', math.max(time, 0)) end
local function floorTo(n, step) return n - math.fmod(n, step) end

local function parse(member)
  local time, held, spread = string.match(member, '|(%d+)|%a|(%d+)|(%d+)$')
  return { member = member, time = tonumber(time), cost = tonumber(held), spread = tonumber(spread) }
end

-- walk yields a log's entries after one time and through another, a page at a time.
local function walk(log, after, through, newestFirst)
  local low, high = '[' .. position(log.name, after + 1), through and '(' .. position(log.name, through + 1) or '(' .. log.name .. '}'
  local page, at, size = {}, 0, 1
  return function()
    if at == #page then
      if log.entries == 0 or at > 0 and at < size then return nil end
      size = at > 0 and math.min(8 * size, PAGE) or size
      if newestFirst then
        page = redis.call('ZREVRANGEBYLEX', entriesKey, high, low, 'LIMIT', 0, size)
        high = page[#page] and '(' .. string.match(page[#page], '^(.*|%a|)')
      else
        page = redis.call('ZRANGEBYLEX', entriesKey, low, high, 'LIMIT', 0, size)
        low = page[#page] and '(' .. string.match(page[#page], '^(.*|%a|)') .. '~'
      end
      at = 0
    end
    at = at + 1
    return page[at] and parse(page[at])
  end
end

local function sumOf(log, after, through)
  local sum, entries = 0, 0
  for entry in walk(log, after, through) do sum, entries = sum + entry.cost, entries + 1 end
  return sum, entries
end

local function account(log, entry, sign)
  log.total, log.entries, log.changed = log.total + sign * entry.cost, log.entries + sign, true
  for _, view in pairs(log.name == SLIDING and views or {}) do
    if entry.time > view.cutoff then view.sum = view.sum + sign * entry.cost end
  end
end

-- put replaces an entry, which may be nil, by another. One that costs nothing is left out.
local function put(log, old, new)
  if old then
    redis.call('ZREM', entriesKey, old.member)
    account(log, old, -1)
  end
  if new.cost > 0 then
    new.member = position(log.name, new.time) .. (new.spread > 0 and '|a|' or '|b|') .. digits(new.cost) .. '|' .. digits(new.spread)
    redis.call('ZADD', entriesKey, 0, new.member)
    account(log, new, 1)
    log.coarse = math.max(log.coarse, new.spread)
  end
  return new
end

local function dropRange(name, through)
  return redis.call('ZREMRANGEBYLEX', entriesKey, '[' .. name .. '|', through and '(' .. position(name, through + 1) or '(' .. name .. '}')
end

local function newLog(name)
  logs[name] = {
    name = name, kind = string.sub(name, 1, 1), total = 0, entries = 0, ends = 0, keepUntil = 0, coarse = 0, cursor = 0, open = 0,
    head = now, count = 0, every = 0, blindFrees = 0, charged = 0, refillUntil = 0, receipts = {},
  }
  return logs[name]
end
