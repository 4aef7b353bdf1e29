-- A token bucket says that total tokens have been taken since head, and that count come back in every.
local MAX_BUCKET_RECEIPTS = 1000

-- scale is a*b/c rounded down, and the rest. A product may be too large for Lua's numbers.
local function scale(a, b, c)
  if a * b < 9e15 then return (a * b - math.fmod(a * b, c)) / c, math.fmod(a * b, c) end
  local quotient, rest, whole, part = 0, 0, floorTo(b, c) / c, math.fmod(b, c)
  for power = 52, 0, -1 do
    quotient, rest = 2 * quotient, 2 * rest
    if a >= 2 ^ power then a, quotient, rest = a - 2 ^ power, quotient + whole, rest + part end
    while rest >= c do quotient, rest = quotient + 1, rest - c end
  end
  return math.min(quotient, MAX_USED), rest
end

local function timeFor(tokens, count, every)
  local time, rest = scale(math.max(tokens, 0), every, count)
  return math.min(rest > 0 and time + 1 or time, 2 ^ 50)
end

local function balanceOf(log)
  return log.every > 0 and log.total - scale(math.max(0, now - log.head), log.count, log.every) or 0
end

-- catchUp is how many more tokens have come back at another rate, since the override that gave the bucket its own has ended.
local function catchUp(log, count, every)
  local from = math.max(log.refillUntil, log.head)
  if log.refillUntil == 0 or now <= from or count == log.count and every == log.every then return 0 end
  local own = scale(now - log.head, log.count, log.every) - scale(from - log.head, log.count, log.every)
  return math.max(0, scale(now - from, count, every) - own)
end

-- Of the last token of a receipt's lowest balance, as much had come back as does in its part.
local function noteBalance(log)
  if #log.receipts == 0 then return end
  local elapsed, owed = math.max(0, now - log.head), math.max(0, balanceOf(log))
  local part = math.max(0, elapsed - timeFor(scale(elapsed, log.count, log.every), log.count, log.every))
  for _, r in ipairs(log.receipts) do
    if owed < r.lowest or owed == r.lowest and part > r.part then r.lowest, r.part = owed, part end
  end
end

local function giveTokens(log, amount, part)
  if part > 0 and log.head + part > now then log.head, log.total = log.head - log.every, log.total + log.count end
  log.head, log.total = log.head + part, math.max(0, log.total - amount)
end

-- What is refunded may have been in the balance whenever that was lowest.
local function refundTokens(log, amount, part)
  for _, r in ipairs(log.receipts) do r.lowest = math.max(math.min(0, r.lowest), r.lowest - amount) end
  giveTokens(log, amount, part)
end

-- drain starts a change. An open receipt follows the lowest balance since its admission.
local function drain(log, count, every)
  log.total = log.total - catchUp(log, count, every)
  local balance, open = balanceOf(log), {}
  for _, r in ipairs(log.receipts) do
    if balance <= 0 then r.lowest = math.max(math.min(r.lowest, 0) + balance, -MAX_USED) end
    if r.ends > now then open[#open + 1] = r end
  end
  noteBalance(log)
  if balance <= 0 or count ~= log.count or every ~= log.every then
    log.head, log.total = now, math.max(0, balance)
  else
    local periods = floorTo(math.max(0, now - log.head), every) / every
    log.head, log.total = log.head + periods * every, log.total - periods * count
  end
  log.count, log.every, log.receipts, log.changed = count, every, open, true
end

local function settleTokens(log, i, by)
  local own = table.remove(log.receipts, i)
  local lowest = own.lowest
  local back, spilled = math.min(math.max(-by, 0), math.max(0, lowest)), math.min(math.max(by, 0), math.max(0, -lowest))
  local part = back > 0 and back == lowest and own.part or 0
  for j, r in ipairs(log.receipts) do
    if by >= 0 then
      r.lowest = math.max(r.lowest, math.min(0, r.lowest + spilled))
    elseif j >= i and r.lowest > 0 then
      r.lowest, r.part = math.max(0, r.lowest - back), math.max(0, r.part - part)
    elseif back > 0 and lowest - back <= r.lowest then
      r.lowest, r.part = lowest - back, math.max(r.part, own.part)
    end
  end
  giveTokens(log, back + spilled - math.max(by, 0), part)
end
