-- A view is named by the last call (keptUntil is NAMED), kept for a rollback, or only has a floor.
local NAMED, LONG, SHORTEN_FROM, PARTS = 9e15, 65536, 128, 10000

local function expiryUnder(view, admitted)
  return (view.grain > 0 and floorTo(admitted + view.grain - 1, view.grain) or admitted) + view.window
end

local function cutoffOf(view)
  return view.grain > 0 and floorTo(now - view.window, view.grain) or now - view.window
end

local function horizonOf(log)
  local horizon = now
  for _, view in pairs(log.name == SLIDING and views or {}) do
    if view.keptUntil > now then horizon = math.min(horizon, cutoffOf(view)) end
  end
  return horizon
end

local function endOf(log, time)
  if log.name ~= SLIDING then return time end
  local ends = 0
  for _, view in pairs(views) do ends = math.max(ends, math.min(expiryUnder(view, time), view.keptUntil)) end
  return ends
end

local function viewOf(limit)
  local name = digits(limit.window)
  views[name] = views[name] or
    { window = limit.window, grain = limit.grain, keptUntil = 0, cutoff = now, sum = 0, floorUntil = 0, floorAt = 0, hidden = 0 }
  return views[name]
end

local function moveCutoff(log, view, cutoff)
  if cutoff > view.cutoff then
    view.sum = view.sum - sumOf(log, view.cutoff, cutoff)
  elseif cutoff < view.cutoff then
    view.sum = view.sum + sumOf(log, cutoff, view.cutoff)
  end
  view.cutoff = cutoff
end

-- readSliding returns what a limit counts, and the view that has it after its cutoff, beside what is hidden.
local function readSliding(log, limit)
  local view, cutoff, hidden = viewOf(limit), math.max(cutoffOf(limit), log.horizon), 0
  -- A bucket that is wider than the window says nothing of it.
  local first = log.coarse > limit.window and walk(log, cutoff)()
  if first and first.spread > limit.window then cutoff, hidden = first.time - 1, first.cost end
  if view.floorUntil > now and view.floorAt > cutoff then
    local atFloor = math.min(view.hidden, (sumOf(log, view.floorAt - 1, view.floorAt)))
    cutoff, hidden = view.floorAt - 1, math.max(atFloor, view.floorAt - 1 == cutoff and hidden or 0)
  end
  moveCutoff(log, view, cutoff)
  return view.sum - hidden, view
end

local function trim(log)
  if log.trimmed or log.kind == 't' then return end
  log.trimmed = true
  for _, view in pairs(log.name == SLIDING and views or {}) do
    if view.cutoff < log.horizon then moveCutoff(log, view, log.horizon) end
  end
  local sum, entries = sumOf(log, -1, log.horizon)
  if entries > 0 then
    dropRange(log.name, log.horizon)
    log.total, log.entries, log.changed = log.total - sum, log.entries - entries, true
  end
  if log.open > 0 then log.open = log.open - dropRange(log.name .. '.', log.horizon) end
end

-- nameViews keeps all that is admitted in the next window for a window that is no longer named.
local function nameViews(log)
  local named = {}
  for _, limit in ipairs(limits) do
    if limit.log == SLIDING then
      local view = viewOf(limit)
      log.changed = log.changed or view.keptUntil ~= NAMED or view.grain ~= limit.grain
      named[view], view.keptUntil, view.grain = true, NAMED, limit.grain
    end
  end
  for _, view in pairs(views) do
    if view.keptUntil == NAMED and not named[view] then view.keptUntil, log.changed = now + 2 * view.window, true end
  end
end

-- join makes one entry of two, or gives nil if a limit would tell them apart.
local function join(log, a, b, coarseness)
  local first, joined = math.min(a.time - a.spread, b.time - b.spread), { time = math.max(a.time, b.time), cost = a.cost + b.cost, spread = 0 }
  local function within(width) return floorTo(first, width) == floorTo(joined.time, width) end
  local sameMoment = within(1000)
  if log.name ~= SLIDING then return (sameMoment or log.kind == 'p') and joined or nil end
  for _, view in pairs(views) do
    if view.floorUntil > now and a.time <= view.floorAt and view.floorAt <= b.time and a.time ~= b.time then return nil end
    local alike = view.grain == 0 and sameMoment or view.grain > 0 and expiryUnder(view, first) == expiryUnder(view, joined.time)
    if view.keptUntil > now and not (alike or joined.time <= cutoffOf(view) or coarseness > 0 and within(math.ceil(view.window / PARTS) * coarseness)) then
      return nil
    end
  end
  joined.spread = sameMoment and 0 or joined.time - first
  return joined
end

-- adjust adds to the cost of the admission that was made at a time, or takes from it.
local function adjust(log, time, by)
  local entry = walk(log, time - 1)()
  if entry and (by < 0 or entry.time - entry.spread < time + 1000) then
    put(log, entry, { time = entry.time, cost = math.max(0, entry.cost + by), spread = entry.spread })
  elseif by > 0 then
    put(log, nil, { time = time, cost = by, spread = 0 })
  end
end

-- shorten joins a few neighbours, and goes on from there the next time.
local function shorten(log)
  local hasBuckets, batch = false, {}
  for _, view in pairs(views) do hasBuckets = hasBuckets or view.grain > 0 end
  if log.entries <= (hasBuckets and SHORTEN_FROM or LONG) then return end
  for entry in walk(log, log.cursor - 1) do
    batch[#batch + 1] = entry
    if #batch == 9 then break end
  end
  log.cursor = #batch == 9 and batch[9].time or 0
  for i = 2, #batch do
    local joined = join(log, batch[i - 1], batch[i], math.floor(log.entries / LONG) ^ 2)
    if joined then
      put(log, batch[i - 1], { cost = 0 })
      batch[i] = put(log, batch[i], joined)
    end
  end
end

local function admit(log, time, amount)
  local entry, newest = { time = time, cost = amount, spread = 0 }, walk(log, -1, nil, true)()
  if newest and time < newest.time and log.kind ~= 'p' then return adjust(log, time, amount) end
  local joined = newest and join(log, newest, entry, 0)
  -- Two entries at one time are told apart only by whether they have a spread.
  if newest and not joined and newest.time == time and newest.spread == 0 then joined = { time = time, cost = newest.cost + amount, spread = 0 } end
  log.tail = put(log, joined and newest, joined or entry).time
  if log.name == SLIDING then shorten(log) end
end
