local RECEIPT_GRACE, MAX_OPEN = 60e6, 200000
local CHARGED_WRAPS, marks = 2 ^ 52, {}

local function read()
  for _, limit in ipairs(limits) do
    local log = logs[limit.log]
    if not log then
      limit.used = 0
    elseif limit.kind == 't' then
      limit.used = math.max(0, balanceOf(log) - catchUp(log, limit.count, limit.window))
    elseif limit.kind == 's' then
      limit.used, limit.view = readSliding(log, limit)
    else
      limit.used = log.trimmed and log.total or log.total - sumOf(log, -1, now)
    end
  end
end

local function lengthOf(limit)
  return limit.kind == 't' and timeFor(limit.capacity, limit.count, limit.window) or limit.window
end

-- waitFor is how long until a limit counts no more than room. It walks from the nearer end.
local function waitFor(limit, room)
  local log = logs[limit.log]
  if room < 0 or limit.kind == 'p' then return lengthOf(limit) end
  if limit.kind == 't' then
    if limit.count ~= log.count or limit.window ~= log.every then return timeFor(limit.used - room, limit.count, limit.window) end
    return log.head + timeFor(log.total - room, log.count, log.every) - now
  end
  local held, passed = limit.view and limit.view.sum or limit.used, 0
  local newestFirst = room < held - room
  for entry in walk(log, limit.view and limit.view.cutoff or now, nil, newestFirst) do
    passed = passed + entry.cost
    if newestFirst and passed > room or not newestFirst and held - passed <= room then
      return (limit.view and expiryUnder(limit, entry.time) or entry.time) - now
    end
  end
  return limit.window -- Redis has evicted the entries but not their sum
end

-- waitInLine is the least time until an amount that does not fit has been admitted, perhaps over several windows.
local function waitInLine(limit, amount)
  local log, capacity = logs[limit.log], limit.capacity
  if amount <= capacity or ahead == 0 then return waitFor(limit, capacity - amount) end
  if limit.kind == 't' then
    local sameRate = limit.used > 0 and limit.count == log.count and limit.window == log.every
    return sameRate and log.head + timeFor(log.total + amount - capacity, log.count, log.every) - now or
      timeFor(limit.used + amount - capacity, limit.count, limit.window)
  end
  local windows = floorTo(amount - 1, capacity) / capacity
  local room = (windows + 1) * capacity - amount
  -- Of a calendar period only the rest is known here, which makes this too low.
  return math.min((limit.used > room and waitFor(limit, room) or 0) + windows * limit.window, 2 ^ 50)
end

local function verdict(status, tightest, retryAfter)
  local limit = limits[tightest]
  local resetAfter = limit.used > 0 and waitFor(limit, 0) or 0
  return { status, tightest - 1, math.max(0, limit.capacity - limit.used), retryAfter, resetAfter, table.concat(marks, ' ') }
end

local function admission()
  local tightest = 1
  for i, limit in ipairs(limits) do
    local left, least = limit.capacity - limit.used, limits[tightest].capacity - limits[tightest].used
    if left < least or left == least and limit.window > limits[tightest].window then tightest = i end
  end
  return verdict(ALLOWED, tightest, 0)
end

-- denial is nil if the amount fits.
local function denial(amount)
  local tightest, longest = nil, 0
  for i, limit in ipairs(limits) do
    local wait = limit.used > limit.capacity - amount and waitInLine(limit, amount) or 0
    if wait > longest then tightest, longest = i, wait end
  end
  local paused = pausedFor()
  if paused == 0 then return tightest and verdict(DENIED, tightest, longest) end
  if tightest and limits[tightest].kind == 'f' then longest = 0 end -- a slot may be free by then
  local answer = verdict(PAUSED, tightest or 1, math.max(longest, paused))
  answer[3], answer[5] = 0, math.max(answer[5], paused)
  return answer
end

-- eachLog visits the first limit on each log that the call names.
local function eachLog(visit)
  local seen = {}
  for _, limit in ipairs(limits) do
    if not seen[limit.log] then visit(limit, logs[limit.log]) end
    seen[limit.log] = true
  end
end

local function overrideEnd() return override ~= '' and logs[OVERRIDE] and logs[OVERRIDE].keepUntil or 0 end

local function rename(limit, log)
  if log and limit.kind == 's' then
    trim(log)
    nameViews(log)
  elseif log and limit.kind == 't' and (limit.count ~= log.count or limit.window ~= log.every or log.refillUntil ~= overrideEnd()) then
    drain(log, limit.count, limit.window)
    log.refillUntil = overrideEnd()
  elseif log and limit.kind == 'p' and log.total > 0 and now + limit.window > log.ends then
    admit(log, now + limit.window + PERIOD_GRACE, 0)
  end
end

local function charge(limit, log)
  if limit.kind == 'f' and op == 'record' then return end
  log = log or newLog(limit.log)
  log.horizon = log.horizon or 0
  local time = now + ({ s = 0, f = limit.window, p = limit.window + PERIOD_GRACE, t = lengthOf(limit) + RECEIPT_GRACE })[limit.kind]
  if limit.kind == 't' then
    drain(log, limit.count, limit.window)
    log.refillUntil = overrideEnd()
    log.total, log.charged = math.min(log.total + cost, MAX_USED), (log.charged + cost) % CHARGED_WRAPS
  else
    trim(log)
    rename(limit, log)
    if op == 'record' and receipt ~= '' then
      for age, amount in string.gmatch(receipt, '(%d+):(%d+)') do
        if log.total <= MAX_USED then admit(log, now - age, tonumber(amount)) end
      end
    elseif cost > 0 and log.total <= MAX_USED then
      admit(log, time, cost)
    end
  end
  if not reserve and limit.kind ~= 'f' then
    local stub = { log.name, digits(limit.kind == 't' and now or time), digits(cost), digits(log.blindFrees), digits(log.charged) }
    marks[#marks + 1] = revocable and table.concat(stub, '~') or nil
    return
  end
  marks[#marks + 1], log.changed = position(log.name .. '.', time) .. '|' .. nonce .. '=' .. digits(cost), true
  log.keepUntil = math.max(log.keepUntil, endOf(log, time))
  if limit.kind == 't' then
    log.receipts[#log.receipts + 1] = { nonce = nonce, ends = time, lowest = MAX_USED, part = 0 }
    if #log.receipts > MAX_BUCKET_RECEIPTS then table.remove(log.receipts, 1) end
  elseif log.open < MAX_OPEN then
    log.open = log.open + redis.call('ZADD', entriesKey, 0, position(log.name .. '.', time) .. '|' .. nonce)
  end
end

-- amend starts a change to what was charged before. The key stays for as long as that would have.
local function amend(log)
  log.keepUntil, log.changed, log.tail = math.max(log.keepUntil, log.ends), true, nil
  if log.kind == 't' then drain(log, log.count, log.every) else trim(log) end
end

local function findReceipt(log, id)
  for i, r in ipairs(log.receipts) do
    if r.nonce == id and r.ends > now then return i end
  end
end

-- settle sets the cost of what the receipt names, and returns what that was.
local function settle(amount)
  local was = 0
  for member, name, time, id, held in string.gmatch(receipt, '((%a%d+)%.|(%d+)|(%w+))=(%d+)') do
    local log, by = logs[name], amount - held
    if log and (op == 'undo' or op == 'revoke' or (op == 'settle') ~= (name == SLOTS)) then
      if log.kind == 't' and findReceipt(log, id) then
        amend(log)
        log.charged = (log.charged + math.max(by, 0)) % CHARGED_WRAPS
        settleTokens(log, findReceipt(log, id), by)
      elseif log.kind ~= 't' and tonumber(time) > log.horizon and redis.call('ZREM', entriesKey, member) == 1 then
        log.open, was = log.open - 1, was + held
        amend(log)
        adjust(log, tonumber(time), math.min(by, math.max(0, MAX_USED - log.total)))
        for _, view in pairs(name == SLIDING and by < 0 and views or {}) do
          if view.floorAt == tonumber(time) then view.hidden = math.max(0, view.hidden + by) end
        end
      end
    end
  end
  return was
end

-- revoke is undo for a receipt that may hold stubs, of which the log keeps no trace.
local function revoke()
  settle(0)
  for name, time, held, frees, charged in string.gmatch(receipt, '(%a%d+)~(%d+)~(%d+)~(%d+)~(%d+)') do
    local log = logs[name]
    if log and log.blindFrees == tonumber(frees) and log.kind == 't' then
      local refilled = scale(math.max(0, now - time), log.count, log.every)
      local takenSince = (log.charged - charged) % CHARGED_WRAPS
      local back, part = math.min(tonumber(held), balanceOf(log) - takenSince - math.min(takenSince, 1)), 0
      if back < held - refilled then back, part = held - refilled, math.max(0, now - time - timeFor(refilled, log.count, log.every)) end
      if back > 0 then
        amend(log)
        refundTokens(log, back, part)
      end
    elseif log and log.blindFrees == tonumber(frees) and tonumber(time) > log.horizon then
      -- The entry may have gone under a shorter window than there is now.
      local own = walk(log, time - 1)()
      if own and (log.kind ~= 's' or own.time - own.spread < time + 1000) then
        amend(log)
        adjust(log, tonumber(time), -held)
      end
    end
  end
end

-- refund takes the oldest that any of the limits counts.
local function refund(first, log)
  local widest = first
  for _, limit in ipairs(limits) do
    if limit.log == first.log and limit.used > widest.used then widest = limit end
  end
  local left, skip = math.min(cost, widest.used), widest.view and widest.view.sum - widest.used or 0
  if first.kind == 'f' or left == 0 then return end
  amend(log)
  log.blindFrees = log.blindFrees + 1
  if log.kind == 't' then return refundTokens(log, left, 0) end
  for entry in walk(log, widest.view and widest.view.cutoff or now) do
    local passed = math.min(skip, entry.cost)
    local taken = math.min(left, entry.cost - passed)
    put(log, entry, { time = entry.time, cost = entry.cost - taken, spread = entry.spread })
    skip, left = skip - passed, left - taken
    if left == 0 then return end
  end
end

local function wipe(log)
  amend(log)
  dropRange(log.name)
  dropRange(log.name .. '.')
  log.total, log.entries, log.open, log.head, log.receipts = 0, 0, 0, now, {}
  for _, view in pairs(log.name == SLIDING and views or {}) do view.sum = 0 end
end

local function reset()
  setException(LOCKOUT, 0)
  if not onlyNamed then setException(PAUSE, 0) end
  for _, log in pairs(logs) do log.blindFrees = log.blindFrees + 1 end
  for name, log in pairs(onlyNamed and {} or logs) do
    if name ~= OVERRIDE then wipe(log) end
  end
  for _, limit in ipairs(onlyNamed and limits or {}) do
    local log = logs[limit.log]
    if log and limit.kind == 's' then
      amend(log)
      limit.view.floorUntil, limit.view.floorAt, limit.view.hidden = expiryUnder(limit, now), now, (sumOf(log, now - 1))
    elseif log then
      wipe(log)
    end
  end
end

local function renew()
  for i, limit in ipairs(limits) do
    if limit.kind == 'f' then
      local held = settle(0)
      read()
      if held < cost and limit.used > limit.capacity - cost then return verdict(DENIED, i, waitFor(limit, limit.capacity - cost)) end
      charge(limit, logs[SLOTS])
      read()
    end
  end
  return admission()
end

local function usage()
  local numbers = { digits(pausedFor()), digits(leftOf(OVERRIDE)) }
  for _, limit in ipairs(limits) do
    numbers[#numbers + 1] = digits(limit.used) .. ' ' .. digits(limit.used > 0 and waitFor(limit, 0) or 0)
  end
  return { ALLOWED, 0, 0, 0, 0, '', table.concat(numbers, ' ') }
end

local function hasRoom(amount)
  for _, limit in ipairs(limits) do
    if limit.used > limit.capacity - amount then return false end
  end
  return true
end

-- lockOut follows a denial, unless the call would have fitted but for those ahead, or will wait it out.
local function lockOut(denied)
  if pauseFor == 0 or pausedFor() > 0 or denied[4] < patience or hasRoom(cost) then return denied end
  setException(LOCKOUT, pauseFor)
  logs[LOCKOUT].charged = math.max(cost, 1)
  denied = denial(ahead + cost)
  denied[7] = 'locked'
  return denied
end

-- correct changes an admission by its receipt, and ends a lockout whose call would then have fitted.
local function correct()
  local denied = op ~= 'release' and logs[LOCKOUT] and logs[LOCKOUT].charged
  local stood = denied and not hasRoom(denied)
  if op == 'revoke' then revoke() else settle(op == 'settle' and cost or 0) end
  if not stood then return end
  read()
  if hasRoom(denied) then setException(LOCKOUT, 0) end
end

local function decide()
  for _, limit in ipairs(limits) do acrossMoves(limit) end
  read()
  if op == 'usage' then return usage() end
  if op == 'allow' or op == 'peek' then
    local denied = denial(ahead + cost)
    if op == 'peek' and not reserve then return denied or admission() end
    if denied or op == 'peek' or cost == 0 and not reserve then
      local answer = denied and lockOut(denied) or admission()
      eachLog(rename)
      return answer
    end
  end
  if op == 'renew' then
    return renew()
  elseif op == 'allow' or op == 'record' then
    eachLog(cost == 0 and not reserve and rename or charge)
  elseif op == 'refund' then
    eachLog(refund)
  elseif op == 'reset' then
    reset()
  elseif op == 'pause' then
    setException(PAUSE, math.max(leftOf(PAUSE), pauseFor))
  elseif op == 'block' then
    setException(LOCKOUT, 0)
    setException(PAUSE, pauseFor)
  elseif op == 'override' then
    setException(OVERRIDE, pauseFor)
    eachLog(rename)
  else
    correct()
  end
  read()
  return op ~= 'allow' and denial(1) or admission()
end

local function crowded()
  local windows, named = #limits, {}
  for _, limit in ipairs(limits) do named[limit.kind == 's' and digits(limit.window) or limit.log] = true end
  for name in pairs(logs) do
    if name ~= SLIDING and not named[name] then windows = windows + 1 end
  end
  for window, view in pairs(views) do
    if not named[window] and math.max(view.keptUntil, view.floorUntil) > now then windows = windows + 1 end
  end
  return windows > MAX_WINDOWS
end
