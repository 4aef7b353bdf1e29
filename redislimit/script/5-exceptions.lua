-- A pause, a lockout and an override are each a log that is kept until it ends. An override has a
-- text too, and a lockout has the cost that was denied, as charged.
local MONTHS, DAY_SHIFT, LONGEST_MOVE, PERIOD_GRACE = 3, 2 ^ 40, 63 * 86400e6, 3600e6

local function leftOf(name) return logs[name] and math.max(0, logs[name].keepUntil - now) or 0 end

local function pausedFor() return math.max(leftOf(PAUSE), leftOf(LOCKOUT)) end

local function setException(name, length)
  if length == 0 then
    if logs[name] then forget(logs[name]) end
    return
  end
  local log = logs[name] or newLog(name)
  log.keepUntil, log.changed, log.text = now + length, true, name == OVERRIDE and override or nil
end

-- outdated is the answer to a call that was made without the key's override, or under one that has ended.
local function outdated()
  local text = logs[OVERRIDE] and logs[OVERRIDE].text or ''
  if heedsOverride and text ~= override then return { OUTDATED, 0, 0, 0, leftOf(OVERRIDE), '', text } end
end

local function startOf(name) return math.floor(name % DAY_SHIFT / 4) * 60e6 end

-- acrossMoves lets a month that began on another day go on, until the first new billing day that is not before its end.
local function acrossMoves(limit)
  local own = tonumber(string.sub(limit.log, 2))
  if limit.kind ~= 'p' or own % 4 ~= MONTHS then return end
  local most, window = logs[limit.log] and logs[limit.log].total or 0, limit.window
  for _, log in pairs(logs) do
    local name, left = tonumber(string.sub(log.name, 2)), log.ends - PERIOD_GRACE - now
    if log.kind == 'p' and name % 4 == MONTHS and math.floor(name / DAY_SHIFT) ~= math.floor(own / DAY_SHIFT) and log.total > most and
      (left > PERIOD_GRACE or math.abs(left - window) <= PERIOD_GRACE) then
      local ends = left > window + PERIOD_GRACE and window + limit.following or window
      limit.log, limit.window, most = log.name, math.max(left, ends), log.total
      if startOf(own) + limit.grain + ends - startOf(name) > LONGEST_MOVE then limit.window = math.max(left, 1) end
    end
  end
end
