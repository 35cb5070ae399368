-- One request to one election. docs/internals/redis.md describes the stored format.
-- Tokens stay strings throughout, because Lua rounds numbers of their size when it prints them.
local key, state, line, entries = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local op, epoch, unidentified, channel = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4]
-- The operations 'inspect' and 'sweep' have no further arguments.
local nonce, seq, id, address, ttl, priority, liveness = ARGV[5], ARGV[6], ARGV[7], ARGV[8], ARGV[9], ARGV[10], ARGV[11]
local standing, leading, seenToken, seenTTL = ARGV[12] == '1', ARGV[13] == '1', ARGV[14] or '0', ARGV[15] or '0'
local expected, token, successor = ARGV[16], ARGV[17], ARGV[18]

local FORMAT = '1'
local KEEP = 172800000 -- An election expires when it is unused for this many ms: twice the longest TTL.

local function fail(message) return redis.error_reply('TENURE ' .. message) end

local function leaveAlone(name, why)
  return fail('key ' .. name .. ' ' .. why .. ' and is left alone: remove it, or use another name or prefix')
end

-- Runs a command whose reply is text, and returns false if the server refuses it.
local function ask(...)
  local reply = redis.pcall(...)
  return type(reply) == 'string' and reply
end

-- Returns nil if the ACL or a proxy does not allow the question.
local function subscribed(name)
  local reply = redis.pcall('PUBSUB', 'NUMSUB', name)
  if type(reply) == 'table' and reply[2] then return reply[2] > 0 end
end

local time = redis.call('TIME')
local micros = time[1] .. string.sub('00000' .. time[2], -6)
local now = tonumber(micros)

-- Identify the server ----------------------------------------------------------

local function denied(command, rule)
  return fail('scripts may not call ' .. command .. ', so a restart or failover would go unnoticed: add ' .. rule ..
    ' to the ACL of this user or, if the service never allows it, see redisstore.WithUnidentifiedServer')
end

local info = ask('INFO', 'replication') or ask('INFO')
if not info and not unidentified then return denied('INFO', '+info') end
if string.find(info or '', 'role:slave', 1, true) then
  return redis.error_reply('READONLY this server is a replica: connect to the primary')
end
local server = string.match(info or '', 'master_replid:(%w+)') or ''

if epoch ~= '' then
  local voters, voted = string.match(epoch, '^(%a+):(.*):')
  local me
  if voters == 'cluster' then
    me = ask('CLUSTER', 'MYID') or unidentified and voted
    if not me then return denied('CLUSTER MYID', '+cluster|myid') end
  else
    me = string.match(ask('INFO', 'server') or '', 'run_id:(%w+)') or unidentified and voted
  end
  if me ~= voted then return redis.error_reply('NOTVOTED this server is not the primary that the majority names') end
end

-- Load the record --------------------------------------------------------------

-- Each key is read before any is written, so that one of another type stops the script in time.
local value = redis.pcall('GET', key)
local stored = redis.pcall('HMGET', state, 'format', 'state', 'version', 'server', 'token', 'ttl', 'seq', 'nonce', 'link', 'address', 'id')
local head = redis.pcall('ZRANGE', line, '0', '0')
local ownEntry = redis.pcall('HGET', entries, nonce or '')
for i, reply in ipairs({value, stored, head, ownEntry}) do
  if type(reply) == 'table' and reply.err then
    return string.find(reply.err, 'WRONGTYPE', 1, true) and leaveAlone(KEYS[i], 'is of another type') or reply
  end
end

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

-- Returns the ms since a version was written, or -1. The time in a version is in
-- microseconds, or in seconds followed by microseconds.
local function ageOf(version)
  local written, rest = string.match(version or '', '^%w*%.%d+%.(%d+)%.(%d*)')
  if not written or #written > 16 or #rest > 6 then return -1 end
  if rest ~= '' then written = written * 1000000 + rest end
  return math.max(0, math.floor((now - written) / 1000))
end

if op == 'sweep' then
  local pinned = 0
  for _, name in ipairs({state, line, entries}) do
    if redis.call('PTTL', name) == -1 then
      if missing or ageOf(rec.version) > KEEP then redis.call('DEL', name) else pinned = 1 end
    end
  end
  return pinned
end

if value and redis.call('PTTL', key) == -1 then return leaveAlone(key, 'holds a value with no TTL') end

-- A record that this server wrote in another epoch is lost too. A caller without
-- voters cannot tell epochs apart, and keeps the one that it finds.
if epoch ~= '' then
  server = server .. ' ' .. epoch
elseif rec.server and string.match(rec.server, '^%w*') == server then
  server = rec.server
end

-- A client's hook can rewrite keys, but not channels. Versions then carry a scope
-- that stands for the real key, so that a subscriber can ignore other elections.
local scope = ''
if key ~= string.match(channel, '^{(.*)}') then scope = string.sub(redis.sha1hex(key), 1, 12) end

local changed = false
local function change(kind, newToken, holder)
  local version = table.concat({nonce or '', seq or '0', micros, kind}, '.') .. (scope == '' and '' or '@' .. scope)
  changed = true
  rec = {state = kind, version = version, server = server, token = newToken, ttl = holder.ttl,
    seq = holder.seq or '0', nonce = holder.nonce or '', link = holder.link or '', address = holder.address or '', id = holder.id or ''}
end

local function larger(a, b)
  if #a > #b or #a == #b and a > b then return a end
  return b
end

-- The key is foreign unless it shows the last holder's ID. If the record is gone,
-- only the holder can recognise that ID, and its placeholder keeps it for the others.
local foreign = value and (value ~= rec.id or value == '') and not (leading and value == id)
-- Tokens never fall, so a caller that has seen a higher one proves a rollback.
local highest = larger(rec.token, seenToken)
if foreign or rec.server ~= server or rec.token ~= highest or rec.state == 'lost' or rec.state == 'foreign' then
  local kind, longest = foreign and 'foreign' or 'lost', larger(rec.ttl, seenTTL)
  if rec.state ~= kind or rec.server ~= server or rec.token ~= highest or rec.ttl ~= longest then
    change(kind, highest, {ttl = longest, id = not foreign and value or ''})
  end
end

local function recordText()
  return table.concat({FORMAT, rec.state, rec.version, rec.server, rec.token, rec.ttl, rec.seq, rec.nonce, rec.link, rec.address,
    foreign and string.sub(value, 1, 256) or rec.id}, '\n')
end

-- Read the line ----------------------------------------------------------------

-- Returns the candidate for a member of the line, unless it has stopped polling or
-- has disconnected. One that was never seen subscribed only needs to poll.
local function candidate(member, score)
  local c = {member = member, nonce = string.sub(member, 17), priority = 0 - score}
  c.polled, c.seenSubscribed, c.seq, c.ttl, c.link, c.address, c.id = string.match(
    redis.call('HGET', entries, c.nonce) or '', '^%d+\n(%d+)\n(%d)\n(%d+)\n(%d+)\n([^\n]*)\n([^\n]*)\n([^\n]*)')
  if c.polled and now < c.polled + c.ttl * 1000 and (c.seenSubscribed == '0' or subscribed(channel .. ':' .. c.nonce) ~= false) then
    return c
  end
end

if op == 'inspect' then
  local reply, members = {''}, redis.call('ZRANGE', line, '0', '-1', 'WITHSCORES')
  if not missing or foreign then
    rec.version = stored[3] or rec.version
    reply[1] = string.format('%d 0 0 0 0 \n', ageOf(stored[3])) .. recordText()
  end
  for i = 1, #members, 2 do
    local c = candidate(members[i], members[i + 1])
    if c then reply[#reply + 1] = table.concat({c.nonce, c.ttl, string.format('%d', c.priority), c.address, c.id}, '\n') end
  end
  return reply
end

local function memberOf(who, entry)
  local arrived = string.match(entry or '', '^%d+')
  return arrived and arrived .. who
end

local function leave(member)
  redis.call('ZREM', line, member)
  redis.call('HDEL', entries, string.sub(member, 17))
end

-- Returns the candidate at a place in line, or nil at the end of the line. It
-- removes departed candidates that it finds there, up to a limit.
local function candidateAt(place, limit)
  for _ = 1, limit do
    local found = redis.call('ZRANGE', line, place, place, 'WITHSCORES')
    if not found[1] then return end
    local c = candidate(found[1], found[2])
    if c then return c end
    leave(found[1])
  end
end

-- Apply the operation ----------------------------------------------------------

-- A full Redis lets a script run on only if its first write takes no memory.
redis.call('ZREM', line, '')

local function grant(holder)
  change('held', token, holder)
  redis.call('SET', key, holder.id, 'PX', holder.ttl)
end

if liveness ~= '' and not subscribed(liveness) then liveness = '' end

if op == 'swap' and rec.version == expected and not foreign then
  grant({nonce = nonce, id = id, address = address, ttl = ttl, seq = seq, link = liveness})
elseif op == 'release' and rec.state == 'held' and rec.nonce == nonce and rec.token == expected then
  local member = successor ~= '' and memberOf(successor, redis.call('HGET', entries, successor))
  local place = member and redis.call('ZRANK', line, member)
  local c = place and candidateAt(place, 1) or candidateAt('0', 100000)
  if c then
    grant(c)
    leave(c.member)
  else
    change('free', rec.token, {ttl = rec.ttl})
    redis.call('DEL', key)
  end
end

local text = recordText()
if changed then
  redis.call('HSET', state, 'format', FORMAT, 'state', rec.state, 'version', rec.version, 'server', rec.server, 'token', rec.token,
    'ttl', rec.ttl, 'seq', rec.seq, 'nonce', rec.nonce, 'link', rec.link, 'address', rec.address, 'id', rec.id)
  if not foreign then redis.pcall('PUBLISH', channel, text) end
end

-- Keep the caller's place ------------------------------------------------------

local member, ahead, outranked = memberOf(nonce, ownEntry), 0, false
local first = head[1] and candidateAt('0', 16)
local waiting = standing and rec.nonce ~= nonce
if waiting then
  member = member or micros .. nonce
  local isSubscribed = subscribed(channel .. ':' .. nonce) and '1' or '0'
  redis.call('HSET', entries, nonce, table.concat({string.sub(member, 1, 16), micros, isSubscribed, seq, ttl, liveness, address, id}, '\n'))
  redis.call('ZADD', line, string.format('%d', 0 - priority), member)
  if first then
    ahead, outranked = redis.call('ZRANK', line, member), first.priority > tonumber(priority)
    -- Each candidate checks the head of the line and the one behind itself, so all are checked.
    candidateAt(ahead + 1, 16)
  end
elseif member then
  leave(member)
end

-- Set the keys' expiry ---------------------------------------------------------

-- Reports whether Redis is nearly full, and will then evict any key that has a TTL.
-- A server that does not answer INFO may be, since managed services work so by default.
local function evicting()
  local memory = ask('INFO', 'memory') or ''
  if not string.find(memory, 'maxmemory_policy:volatile', 1, true) then return not info end
  local used, limit = string.match(memory, 'used_memory:(%d+)'), string.match(memory, '\nmaxmemory:([1-9]%d*)')
  return limit and tonumber(used) > 0.9 * limit
end

-- A key that is created in such a Redis stays pinned, without a TTL, until there is
-- room or the last node has left. sweep.go deletes what crashed nodes leave behind.
local inUse = rec.state == 'held' or standing or leading and rec.state == 'lost' or first and first.nonce ~= nonce
local pinned = false
for _, name in ipairs(waiting and {state, line, entries} or {state}) do
  local left = redis.call('PTTL', name)
  if inUse and left == -1 and (pinned or evicting()) then
    pinned = true
  elseif left < KEEP - 60000 then -- Once a minute is enough, and spares the replicas most of these writes.
    redis.call('PEXPIRE', name, KEEP)
  end
end

local gone = rec.link ~= '' and subscribed(rec.link) == false
return string.format('%d %d %d %d %d %s\n', ageOf(rec.version), ahead, outranked and 1 or 0, gone and 1 or 0, pinned and 1 or 0, scope) .. text
