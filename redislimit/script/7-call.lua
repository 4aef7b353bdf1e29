load()
local refusal = outdated()
if refusal then return refusal end

-- A remote client may repeat a call through another limiterd, while the first is only slow.
local REMEMBER_MS, REMEMBER_REPEAT_MS = 6000, 1200000
local callKey, stream = KEYS[3], tonumber(ARGV[12])
local first = callKey and redis.call('GET', callKey)

if first then
  local latest, rest = string.match(first, '^(%d+) (.*)$')
  if op ~= 'undo' and op ~= 'revoke' then
    redis.call('SET', callKey, digits(math.max(stream, latest)) .. ' ' .. rest, 'PX', REMEMBER_REPEAT_MS)
    local status, tightest, remaining, retryAfter, resetAfter, given = string.match(rest, '^(%d+) (%d+) (%d+) (%d+) (%d+) (.*)$')
    return { tonumber(status), tonumber(tightest), tonumber(remaining), tonumber(retryAfter), tonumber(resetAfter), given }
  elseif stream < tonumber(latest) then
    return { DENIED, 0, 0, 0, 0, '' } -- the client has had this admission by now
  end
  redis.call('DEL', callKey)
end

if (op == 'allow' or op == 'record' or reserve or onlyNamed) and crowded() then return { CROWDED, 0, 0, 0, 0, '' } end
local answer = decide()
save()
if callKey and (op == 'record' or answer[1] == ALLOWED and (op == 'allow' or op == 'renew')) then
  local fields = { digits(stream), answer[1], answer[2], digits(answer[3]), digits(answer[4]), digits(answer[5]), answer[6] }
  redis.call('SET', callKey, table.concat(fields, ' '), 'PX', REMEMBER_MS)
end
return answer
