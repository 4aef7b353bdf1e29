local LOG_FIELDS = { 'total', 'entries', 'ends', 'keepUntil', 'coarse', 'cursor', 'open', 'head', 'count', 'every', 'blindFrees', 'charged', 'refillUntil' }
local VIEW_FIELDS = { 'window', 'grain', 'keptUntil', 'cutoff', 'sum', 'floorUntil', 'floorAt', 'hidden' }

local function decode(text, names, into)
  local i = 0
  for number in string.gmatch(text, '%S+') do
    i = i + 1
    into[names[i] or i] = tonumber(number)
  end
  return into
end

local function encode(from, names)
  local numbers = {}
  for i, name in ipairs(names) do numbers[i] = digits(from[name]) end
  return table.concat(numbers, ' ')
end

local function forget(log)
  dropRange(log.name)
  dropRange(log.name .. '.')
  redis.call('HDEL', metaKey, 'L' .. log.name, 'R' .. log.name, 'O' .. log.name)
  logs[log.name] = nil
  if log.name ~= SLIDING then return end
  for window in pairs(views) do redis.call('HDEL', metaKey, 'V' .. window) end
  views = {}
end

local function save()
  local last, hash = 0, {}
  local function set(field, value) hash[#hash + 1], hash[#hash + 2] = field, value end
  for _, log in pairs(logs) do
    if log.changed then
      local tail = log.kind == 't' and log.head + timeFor(log.total, log.count, log.every) or log.tail or (walk(log, -1, nil, true)() or {}).time
      log.ends = math.max(log.keepUntil, log.total > 0 and tail and endOf(log, tail) or 0)
      set('L' .. log.name, encode(log, LOG_FIELDS))
      if log.text then set('O' .. log.name, log.text) end
    end
    if log.changed and log.kind == 't' then
      local open = {}
      for i, r in ipairs(log.receipts) do open[i] = r.nonce .. ':' .. digits(r.ends) .. ':' .. digits(r.lowest) .. ':' .. digits(r.part) end
      set('R' .. log.name, table.concat(open, ' '))
    end
    last = math.max(last, log.ends)
  end
  for window, view in pairs(logs[SLIDING] and logs[SLIDING].changed and views or {}) do
    if math.max(view.keptUntil, view.floorUntil) > now then
      set('V' .. window, encode(view, VIEW_FIELDS))
    else
      redis.call('HDEL', metaKey, 'V' .. window)
    end
  end
  if #hash == 0 then return end
  redis.call('HSET', metaKey, unpack(hash))
  local ttl = digits(math.max(math.ceil((last - now) / 1000) + 1, leastTTL, 1))
  redis.call('PEXPIRE', metaKey, ttl)
  redis.call('PEXPIRE', entriesKey, ttl)
end

-- The first release kept a list of expiries for each window, named by a number, so one admission
-- could be in several. A longer window adds only what it has beyond the shorter ones.
local function convert(lists)
  table.sort(lists)
  local counted, oldest = 0, now
  for _, list in ipairs(lists) do
    local name = list > 0 and SLIDING or list == -1 and SLOTS or 'p' .. digits(-1 - list)
    local log, skip = logs[name] or newLog(name), list > 0 and counted or 0
    for _, member in ipairs(redis.call('ZREVRANGEBYLEX', entriesKey, '(' .. digits(list) .. '}', '[' .. position(digits(list), now + 1))) do
      local expires, held = string.match(member, '|(%d+)|%w*|(%d+)$')
      local entry, passed = { time = tonumber(expires) - math.max(list, 0), spread = 0 }, math.min(skip, tonumber(held))
      skip, entry.cost = skip - passed, held - passed
      if list > 0 then
        viewOf({ window = list, grain = 0 }).keptUntil = NAMED
        entry.spread, entry.time = entry.time > now + 1e6 and entry.time - now or 0, math.min(entry.time, oldest)
        counted, oldest = counted + entry.cost, entry.cost > 0 and entry.time or oldest
      end
      local same = walk(log, entry.time - 1, entry.time)()
      if same and entry.cost > 0 then entry.cost, entry.spread = entry.cost + same.cost, math.min(entry.spread, same.spread) end
      if entry.cost > 0 then put(log, same, entry) end
    end
    dropRange(digits(list))
    redis.call('HDEL', metaKey, digits(list))
    log.changed = true
  end
  save()
end

local function load()
  local fields, lists = redis.call('HGETALL', metaKey), {}
  for i = 1, #fields, 2 do
    local tag, name, text = string.sub(fields[i], 1, 1), string.sub(fields[i], 2), fields[i + 1]
    if tag == 'L' then
      decode(text, LOG_FIELDS, logs[name] or newLog(name))
    elseif tag == 'V' then
      views[name] = decode(text, VIEW_FIELDS, {})
    elseif tag == 'O' then
      local log = logs[name] or newLog(name)
      log.text = text
    elseif tag == 'R' then
      local log = logs[name] or newLog(name)
      for id, ends, lowest, part in string.gmatch(text, '(%w+):(%d+):(%-?%d+):(%d+)') do
        log.receipts[#log.receipts + 1] = { nonce = id, ends = tonumber(ends), lowest = tonumber(lowest), part = tonumber(part) }
      end
    elseif tonumber(fields[i]) then
      lists[#lists + 1] = tonumber(fields[i])
    end
  end
  if #lists > 0 then convert(lists) end
  for _, log in pairs(logs) do
    log.changed, log.horizon = false, horizonOf(log)
    if log.ends <= now then forget(log) end
  end
end
