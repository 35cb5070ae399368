-- One request to one election. docs/redis.md describes the stored format.
-- Tokens stay strings throughout: Lua prints numbers of their size rounded.
local key, state, line, entries = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local op, channel, nonce, seq, expected, token = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
-- A brief release ends here, and is answered with 'more' if it needs the rest.
local brief, heir, reign, unidentified = not ARGV[7], ARGV[7] or '', ARGV[8] or '', ARGV[9] == '1'
local link, id, address, ttl, priority = ARGV[10], ARGV[11], ARGV[12], ARGV[13], ARGV[14]
local standing, leading, seenToken, seenTTL = ARGV[15] == '1', ARGV[16] == '1', ARGV[17], ARGV[18]

local FORMAT = '1'
local KEEP = '172800000' -- ms after which an unused election expires: twice the longest TTL

local function fail(message) return redis.error_reply('TENURE ' .. message) end

local function larger(a, b)
  if #a > #b or #a == #b and a > b then return a end
  return b
end

-- Returns nil where the ACL or a proxy does not let us ask.
local function subscribed(name)
  local reply = redis.pcall('PUBSUB', 'NUMSUB', name)
  if type(reply) == 'table' and reply[2] then return reply[2] > 0 end
end

local function leaveAlone(name, why)
  return fail('key ' .. name .. ' ' .. why .. ' and is left alone: remove it, or use another name or prefix')
end

-- A release is in a hurry, and reads every key before it writes it.
if op ~= 'release' then
  for i, want in ipairs({'string', 'hash', 'zset', 'hash'}) do
    local kind = redis.call('TYPE', KEYS[i]).ok
    if kind ~= want and kind ~= 'none' then return leaveAlone(KEYS[i], 'is of another type') end
  end
end

local time = redis.call('TIME')
local micros = time[1] .. string.sub('00000' .. time[2], -6)
local now = time[1] * 1000 + time[2] / 1000

-- The server -----------------------------------------------------------------

local function ask(...)
  local reply = redis.pcall(...)
  return type(reply) == 'string' and reply
end

local function denied(command, rule)
  return fail('scripts may not call ' .. command .. ', so a restart or failover would go unnoticed: add ' .. rule ..
    ' to the ACL of this user or, if the service never allows it, see redisstore.WithUnidentifiedServer')
end

-- A server that answers INFO but knows no replication has a single identity.
local info = ask('INFO', 'replication') or ask('INFO') or unidentified and ''
if not info then return denied('INFO', '+info') end
if string.find(info, 'role:slave', 1, true) then
  return redis.error_reply('READONLY this server is a replica: connect to the primary')
end
local server = string.match(info, 'master_replid:(%w+)') or ''

if reign ~= '' then
  local voters, voted = string.match(reign, '^(%a+):(.*):')
  local me
  if voters == 'cluster' then
    me = ask('CLUSTER', 'MYID') or unidentified and voted
    if not me then return denied('CLUSTER MYID', '+cluster|myid') end
  else
    me = string.match(ask('INFO', 'server') or '', 'run_id:(%w+)') or unidentified and voted
  end
  if me ~= voted then
    return redis.error_reply('NOTVOTED this server is not the primary that the majority names, or has restarted since they last looked')
  end
end

-- The line -------------------------------------------------------------------

local function leave(member)
  redis.call('ZREM', line, member)
  redis.call('HDEL', entries, string.sub(member, 17))
end

-- Returns the candidate at a place in line, or nil at its end. Departed
-- candidates found there are removed, up to a limit.
local function candidateAt(place, limit)
  for _ = 1, limit do
    local found = redis.call('ZRANGE', line, place, place, 'WITHSCORES')
    if not found[1] then return end
    local c = {member = found[1], nonce = string.sub(found[1], 17), score = tonumber(found[2])}
    c.polled, c.heard, c.seq, c.ttl, c.link, c.address, c.id = string.match(
      redis.call('HGET', entries, c.nonce) or '', '^%d+\n(%d+)\n(%d)\n(%d+)\n(%d+)\n([^\n]*)\n([^\n]*)\n([^\n]*)')
    -- One who was never heard on this server (no channels, or not subscribed yet) stays until it stops polling.
    if c.polled and now < c.polled / 1000 + c.ttl and (c.heard == '0' or subscribed(channel .. ':' .. c.nonce) ~= false) then
      return c
    end
    leave(found[1])
  end
end

local function member(of)
  local arrived = string.match(redis.call('HGET', entries, of) or '', '^%d+')
  return arrived and arrived .. of
end

if op == 'line' then
  local list, place = {}, 0
  while true do
    local c = candidateAt(place, 100000)
    if not c then return list end
    place = place + 1
    list[place] = table.concat({c.nonce, c.ttl, string.format('%d', 0 - c.score), c.address, c.id}, '\n')
  end
end

-- The record -----------------------------------------------------------------

local stored = redis.call('HMGET', state, 'format', 'state', 'version', 'server', 'token', 'ttl', 'seq', 'nonce', 'link', 'address', 'id')
local rec = {state = stored[2], version = stored[3], server = stored[4], token = stored[5], ttl = stored[6],
  seq = stored[7], nonce = stored[8], link = stored[9], address = stored[10], id = stored[11]}
local missing = not stored[1] and redis.call('TYPE', state).ok == 'none'
if missing then
  rec = {token = '0', ttl = '0', id = ''}
elseif stored[1] ~= FORMAT and string.match(stored[1] or '', '^[1-9]%d*$') then
  return fail('key ' .. state .. ' holds a record of format ' .. stored[1] .. ', and this node reads format ' .. FORMAT .. ': upgrade this node')
elseif stored[1] ~= FORMAT or not ({held = 1, free = 1, lost = 1, foreign = 1})[rec.state]
  or not (rec.version and rec.server and rec.nonce and rec.link and rec.address and rec.id)
  or not string.match((rec.token or '') .. ' ' .. (rec.ttl or '') .. ' ' .. (rec.seq or ''), '^%d+ %d+ %d+$')
  or #rec.token > 18 or #rec.ttl > 8 or #rec.seq > 19 then
  return fail('key ' .. state .. ' holds a corrupt record: delete it, and the election recovers within one TTL')
end

-- A record from another reign of this server is lost too. A caller without voters
-- cannot tell, and leaves the reign as it finds it.
if reign ~= '' then
  server = server .. ' ' .. reign
elseif rec.server and string.match(rec.server, '^%w*') == server then
  server = rec.server
end

local value = redis.call('GET', key)
if value and redis.call('PTTL', key) == -1 then return leaveAlone(key, 'holds a value with no TTL') end

-- At maxmemory Redis lets a script run on only if its first write takes no memory.
redis.call('PEXPIRE', state, KEEP)

local changed = false
local function write(kind, newToken, c)
  changed = true
  rec = {state = kind, version = nonce .. '.' .. seq .. '.' .. micros .. '.' .. kind, server = server, token = newToken, ttl = c.ttl,
    seq = c.seq or '0', nonce = c.nonce or '', link = c.link or '', address = c.address or '', id = c.id or ''}
end

-- The key is ours if it shows the last holder, who still knows its own ID when
-- the record is gone. A placeholder keeps that ID for everybody else.
local foreign = value and (value ~= rec.id or value == '') and not (leading and value == id)
if foreign or rec.server ~= server or rec.state == 'lost' or rec.state == 'foreign' then
  if brief then return 'more' end
  local kind, t, d = foreign and 'foreign' or 'lost', larger(rec.token, seenToken), larger(rec.ttl, seenTTL)
  if rec.state ~= kind or rec.server ~= server or rec.token ~= t or rec.ttl ~= d then
    write(kind, t, {ttl = d, id = not foreign and value or ''})
  end
end

local function grant(c, newToken)
  write('held', newToken, c)
  redis.call('SET', key, c.id, 'PX', c.ttl)
end

local audience = channel
if op == 'release' then
  if rec.state == 'held' and rec.nonce == nonce and rec.token == expected then
    local place = heir ~= '' and member(heir)
    place = place and redis.call('ZRANK', line, place)
    local c = place and candidateAt(place, 1) or candidateAt('0', 100000)
    if c then
      grant(c, token)
      leave(c.member)
      audience = channel .. ':' .. c.nonce
    else
      write('free', rec.token, {ttl = rec.ttl})
      redis.call('DEL', key)
    end
  end
else
  if link ~= '' and not subscribed(link) then link = '' end
  if op == 'swap' and rec.version == expected and not foreign then
    grant({nonce = nonce, id = id, address = address, ttl = ttl, seq = seq, link = link}, token)
  end
end

local text = table.concat({FORMAT, rec.state, rec.version, rec.server, rec.token, rec.ttl, rec.seq, rec.nonce, rec.link, rec.address,
  foreign and string.sub(value, 1, 256) or rec.id}, '\n')
if changed then
  redis.call('HSET', state, 'format', FORMAT, 'state', rec.state, 'version', rec.version, 'server', rec.server, 'token', rec.token,
    'ttl', rec.ttl, 'seq', rec.seq, 'nonce', rec.nonce, 'link', rec.link, 'address', rec.address, 'id', rec.id)
  if missing then redis.call('PEXPIRE', state, KEEP) end
end
if (changed or op == 'announce') and not foreign then redis.pcall('PUBLISH', audience, text) end

-- Redis sends nothing before a script ends, so a release leaves the rest to an 'announce'.
if op == 'release' then return '0\n0\n0\n' .. text end

-- The caller's place ---------------------------------------------------------

local place, ahead, outranked = member(nonce), 0, false
local first = candidateAt('0', 16)
if standing and rec.nonce ~= nonce then
  place = place or micros .. nonce
  local heard = subscribed(channel .. ':' .. nonce) and '1' or '0'
  redis.call('HSET', entries, nonce, table.concat({string.sub(place, 1, 16), micros, heard, seq, ttl, link, address, id}, '\n'))
  redis.call('ZADD', line, string.format('%d', 0 - priority), place)
  redis.call('PEXPIRE', entries, KEEP)
  redis.call('PEXPIRE', line, KEEP)
  if first then
    ahead, outranked = redis.call('ZRANK', line, place), first.score < 0 - priority
    -- Everybody looks after the head of the line and the one behind them, which covers all of it.
    candidateAt(ahead + 1, 16)
  end
elseif place then
  leave(place)
end

local gone = rec.link ~= '' and subscribed(rec.link) == false
return table.concat({ahead, outranked and 1 or 0, gone and 1 or 0, text}, '\n')
