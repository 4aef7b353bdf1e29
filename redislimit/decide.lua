-- One decision on one key, with the meaning that package window gives it.
--
-- KEYS[1] is a hash with a field per log: "used namedUntil lastExpiry".
-- KEYS[2] is a sorted set of all the logs' entries. Every score is 0, so members
-- sort as text: "log|expiry|nonce|cost", with the expiry padded to 17 digits.
-- Times are in microseconds. A log is named by its window, or by -1 for slots and
-- a lower number for a calendar period.
--
-- ARGV: op, cost, now (or ""), least time to live in ms, undoable, receipt,
-- nonce, and then count, window, tick and log for each limit.
-- Returns: status, tightest, remaining, retry after, reset after, receipt.

local DENIED, ALLOWED, CROWDED = 0, 1, 2
local IN_FLIGHT, MAX_WINDOWS, MAX_USED = -1, 32, 8e15
local PERIOD_GRACE, MAX_SEED_ENTRIES, UNNAMED_BUCKETS, PAGE = 3600e6, 4096, 1000, 128

local metaKey, entriesKey = KEYS[1], KEYS[2]
local op, cost, now = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local leastTTL, undoable, receipt, nonce = tonumber(ARGV[4]), ARGV[5] == '1', ARGV[6], ARGV[7]
-- The peek of an all-or-none check starts new windows for good, or they would never age.
local onlyLooks = op == 'peek' and not undoable
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end

local limits, named = {}, {}
for i = 8, #ARGV, 4 do
  limits[#limits + 1] = { count = tonumber(ARGV[i]), window = tonumber(ARGV[i + 1]), tick = tonumber(ARGV[i + 2]), name = ARGV[i + 3] }
  named[ARGV[i + 3]] = true
end

-- Lua's own conversion keeps only 14 digits.
local function digits(n) return string.format('%.0f', n) end
local function position(log, time) return log.name .. '|' .. string.format('%017.0f', time) end
local function floorTo(n, step) return n - math.fmod(n, step) end

local function parse(member)
  local expires, tag, held = string.match(member, '|(%d+)|(%w*)|(%d+)$')
  return { member = member, expires = tonumber(expires), nonce = tag, cost = tonumber(held) }
end

local function put(log, entry, held)
  if entry.member then redis.call('ZREM', entriesKey, entry.member) end
  if held > 0 then
    redis.call('ZADD', entriesKey, 0, position(log, entry.expires) .. '|' .. entry.nonce .. '|' .. digits(held))
  end
  log.used, log.changed = log.used + held - entry.cost, true
end

-- walk yields a log's entries, a page at a time. They may be changed meanwhile.
local function walk(log, newestFirst)
  local low, high = '[' .. log.name .. '|', '(' .. log.name .. '}'
  local page, at, size = {}, 0, 1
  return function()
    if at == #page then
      if newestFirst then
        page = redis.call('ZREVRANGEBYLEX', entriesKey, high, low, 'LIMIT', 0, size)
        high = page[#page] and '(' .. string.match(page[#page], '^(.*|)%d+$')
      else
        page = redis.call('ZRANGEBYLEX', entriesKey, low, high, 'LIMIT', 0, size)
        low = page[#page] and '(' .. page[#page]
      end
      at, size = 0, math.min(8 * size, PAGE)
    end
    at = at + 1
    return page[at] and parse(page[at])
  end
end

local function clear(log)
  redis.call('ZREMRANGEBYLEX', entriesKey, '[' .. log.name .. '|', '(' .. log.name .. '}')
  log.used, log.changed = 0, true
end

local function expire(log)
  if log.used == 0 then return end
  if log.lastExpiry <= now then return clear(log) end
  local low, high = '[' .. log.name .. '|', '(' .. position(log, now + 1)
  local expired = redis.call('ZRANGEBYLEX', entriesKey, low, high)
  for _, member in ipairs(expired) do log.used = log.used - parse(member).cost end
  if #expired > 0 then
    redis.call('ZREMRANGEBYLEX', entriesKey, low, high)
    log.changed = true
  end
end

-- find returns the entry that an admission expiring then is, or would be, part of.
local function find(log, expires, tag)
  local low, high = position(log, floorTo(expires, 1000)), position(log, floorTo(expires, 1000) + 1000)
  if log.span == IN_FLIGHT then
    low = position(log, expires) .. '|' .. tag .. '|'
    high = low .. '~'
  elseif log.span < IN_FLIGHT then
    low, high = log.name .. '|', log.name .. '}'
  end
  local member = log.used > 0 and redis.call('ZRANGEBYLEX', entriesKey, '[' .. low, '(' .. high, 'LIMIT', 0, 1)[1]
  return member and parse(member) or { expires = expires, nonce = tag, cost = 0 }
end

local function add(log, expires, amount)
  local entry = find(log, expires, log.span == IN_FLIGHT and nonce or '')
  entry.expires = math.max(entry.expires, expires)
  put(log, entry, entry.cost + amount)
  log.lastExpiry = math.max(log.lastExpiry, expires)
  if named[log.name] then log.namedUntil = math.max(log.namedUntil, expires) end
  return entry
end

local function expiry(limit, admitted)
  if tonumber(limit.name) < IN_FLIGHT then return admitted + limit.window + PERIOD_GRACE end
  if limit.tick > 0 and math.fmod(admitted, limit.tick) > 0 then admitted = floorTo(admitted, limit.tick) + limit.tick end
  return admitted + limit.window
end

local logs, byName = {}, {}

local function open(name, used, namedUntil, lastExpiry)
  local log = { name = name, span = tonumber(name), used = used, namedUntil = namedUntil, lastExpiry = lastExpiry }
  logs[#logs + 1], byName[name] = log, log
  return log
end

-- load drops what has expired, and the logs that no call has named for a window.
local function load()
  local fields = redis.call('HGETALL', metaKey)
  for i = 1, #fields, 2 do
    local used, namedUntil, lastExpiry = string.match(fields[i + 1], '(%d+) (%d+) (%d+)')
    if not onlyLooks and not named[fields[i]] and tonumber(namedUntil) <= now then
      clear({ name = fields[i] })
      redis.call('HDEL', metaKey, fields[i])
    else
      expire(open(fields[i], tonumber(used), tonumber(namedUntil), tonumber(lastExpiry)))
    end
  end
end

local function seed(log, limit, source)
  local newestFirst = {}
  for entry in walk(source, true) do
    entry.expires = expiry(limit, math.min(entry.expires - source.span, now))
    if entry.expires <= now then break end
    newestFirst[#newestFirst + 1] = entry
  end
  local group = math.floor(#newestFirst / MAX_SEED_ENTRIES) + 1
  for i, entry in ipairs(newestFirst) do add(log, newestFirst[i - (i - 1) % group].expires, entry.cost) end
  log.changed = true
end

-- openNamed starts each sliding log that the key lacks from its longest one.
local function openNamed()
  local longest
  for _, log in ipairs(logs) do
    if log.used > 0 and log.span > (longest and longest.span or 0) then longest = log end
  end
  for _, limit in ipairs(limits) do
    limit.log = byName[limit.name]
    if not limit.log then
      limit.log = open(limit.name, 0, 0, 0)
      limit.log.new = true
      if longest and limit.log.span > 0 then seed(limit.log, limit, longest) end
    end
  end
end

local function save()
  local last, changed = 0, false
  for _, log in ipairs(logs) do
    if log.changed and log.new and onlyLooks then
      clear(log)
    elseif log.changed then
      redis.call('HSET', metaKey, log.name, digits(math.max(0, log.used)) .. ' ' .. digits(log.namedUntil) .. ' ' .. digits(log.lastExpiry))
      changed = true
    end
    last = math.max(last, log.lastExpiry)
  end
  if changed and not onlyLooks then
    local ttl = digits(math.max(math.ceil((last - now) / 1000) + 1, leastTTL, 1))
    redis.call('PEXPIRE', metaKey, ttl)
    redis.call('PEXPIRE', entriesKey, ttl)
  end
end

local marks = {}

local function charge(log, limit)
  if log.used > MAX_USED then return end
  local entry = add(log, expiry(limit, now), cost)
  if undoable or log.span == IN_FLIGHT then marks[#marks + 1] = position(log, entry.expires) .. '|' .. entry.nonce end
end

local function chargeAll()
  for _, limit in ipairs(limits) do
    if limit.log.span ~= IN_FLIGHT or op ~= 'record' then charge(limit.log, limit) end
  end
  for _, log in ipairs(logs) do
    if log.span > 0 and not named[log.name] then
      charge(log, { name = log.name, window = log.span, tick = floorTo(log.span / UNNAMED_BUCKETS, 1000) })
    end
  end
end

-- cancelReceipt takes up to most off each entry named, and returns the sum.
local function cancelReceipt(most, slotsOnly)
  local taken = 0
  for name, expires, tag in string.gmatch(receipt, '(%-?%d+)|(%d+)|(%w*)') do
    local log = byName[name]
    if log and (log.span == IN_FLIGHT or not slotsOnly) then
      local entry = find(log, tonumber(expires), tag)
      local share = math.min(most, entry.cost)
      if share > 0 then put(log, entry, entry.cost - share) end
      taken = taken + share
    end
  end
  return taken
end

local function refund(log)
  local left = cost
  for entry in walk(log, true) do
    local share = math.min(left, entry.cost)
    put(log, entry, entry.cost - share)
    left = left - share
    if left == 0 then return end
  end
end

-- waitFor is how long until a log holds no more than room, from the nearer end.
local function waitFor(limit, room)
  local log, passed = limit.log, 0
  if room < 0 or log.span < IN_FLIGHT then return limit.window end
  local newestFirst = room < log.used - room
  for entry in walk(log, newestFirst) do
    passed = passed + entry.cost
    if newestFirst and passed > room or not newestFirst and log.used - passed <= room then return entry.expires - now end
  end
  return limit.window -- Redis has evicted the entries but not their sum
end

local function verdict(status, tightest, retryAfter)
  local limit = limits[tightest]
  local resetAfter = limit.log.used > 0 and waitFor(limit, 0) or 0
  return { status, tightest - 1, math.max(0, limit.count - limit.log.used), retryAfter, resetAfter, table.concat(marks, ' ') }
end

local function admission()
  local tightest = 1
  for i, limit in ipairs(limits) do
    local left, least = limit.count - limit.log.used, limits[tightest].count - limits[tightest].log.used
    if left < least or left == least and limit.window > limits[tightest].window then tightest = i end
  end
  return verdict(ALLOWED, tightest, 0)
end

-- denial is nil if the amount fits.
local function denial(amount)
  local tightest, longest = nil, 0
  for i, limit in ipairs(limits) do
    local wait = limit.log.used > limit.count - amount and waitFor(limit, limit.count - amount) or 0
    if wait > longest then tightest, longest = i, wait end
  end
  return tightest and verdict(DENIED, tightest, longest)
end

local function renew()
  for i, limit in ipairs(limits) do
    if limit.log.span == IN_FLIGHT then
      if cancelReceipt(MAX_USED, true) < cost and limit.log.used > limit.count - cost then
        return verdict(DENIED, i, waitFor(limit, limit.count - cost))
      end
      charge(limit.log, limit)
    end
  end
  return admission()
end

local function decide()
  if op == 'take' or op == 'peek' then
    local denied = denial(cost)
    if not denied and op == 'take' then chargeAll() end
    return denied or admission()
  elseif op == 'renew' then
    return renew()
  elseif op == 'record' then
    chargeAll()
  elseif op == 'release' then
    cancelReceipt(MAX_USED, true)
  elseif op == 'undo' then
    cancelReceipt(cost, false)
  else
    for _, log in ipairs(logs) do
      if log.used > 0 and op == 'reset' then clear(log) elseif log.span ~= IN_FLIGHT then refund(log) end
    end
  end
  return denial(1) or admission()
end

load()
local windows = #limits
for _, log in ipairs(logs) do
  if not named[log.name] and log.namedUntil > now then windows = windows + 1 end
end
local result = { CROWDED, 0, 0, 0, 0, '' }
if windows <= MAX_WINDOWS then
  openNamed()
  result = decide()
end
save()
return result
